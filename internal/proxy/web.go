package proxy

import (
	"bytes"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// isHTTP lets HTTP share the proxy's port. No startup message can begin as a GET or a HEAD does.
func isHTTP(start []byte) bool { return string(start) == "GET " || string(start) == "HEAD" }

func newWebServer(m *metrics) *http.Server {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	server := &http.Server{
		Handler: mux, ErrorLog: log.New(io.Discard, "", 0), ReadTimeout: 5 * time.Second, WriteTimeout: 10 * time.Second, MaxHeaderBytes: 16 << 10,
	}
	server.SetKeepAlivesEnabled(false)
	return server
}

// serveHTTP answers a request whose first bytes have been read, and returns when its connection is closed.
func (p *Proxy) serveHTTP(conn net.Conn, read []byte) {
	c := &webConn{Conn: conn, from: io.MultiReader(bytes.NewReader(read), conn)}
	c.open, c.close = context.WithCancel(context.Background())
	_ = p.web.Serve(c) // it always fails, with the second Accept
}

// webConn is a connection, and also the listener that hands that one connection to package http.
type webConn struct {
	net.Conn
	from     io.Reader
	accepted bool
	open     context.Context
	close    context.CancelFunc
}

func (c *webConn) Addr() net.Addr { return c.LocalAddr() }

func (c *webConn) Accept() (net.Conn, error) {
	if !c.accepted {
		c.accepted = true
		return c, nil
	}
	<-c.open.Done()
	return nil, net.ErrClosed
}

func (c *webConn) Read(to []byte) (int, error) { return c.from.Read(to) }

func (c *webConn) Close() error {
	c.close()
	return c.Conn.Close()
}
