package proxy

import (
	"bytes"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// web serves HTTP on the proxy's own port. No startup message can begin as a GET or a HEAD does.
type web struct {
	*http.Server
	address net.Addr
	conns   chan net.Conn
	closed  chan struct{}
}

func isHTTP(start []byte) bool { return string(start) == "GET " || string(start) == "HEAD" }

func (p *Proxy) startWeb() *web {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(p.metrics.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	w := &web{address: p.listener.Addr(), conns: make(chan net.Conn), closed: make(chan struct{}), Server: &http.Server{
		Handler: mux, ErrorLog: log.New(io.Discard, "", 0), ReadTimeout: 5 * time.Second, WriteTimeout: 10 * time.Second, MaxHeaderBytes: 16 << 10,
	}}
	w.SetKeepAlivesEnabled(false)
	go func() { _ = w.Serve(webListener{w}) }() // it returns only once it is closed
	return w
}

// handOver serves a connection whose first bytes have been read, and returns when that is done.
func (w *web) handOver(conn net.Conn, read []byte) {
	c := &webConn{Conn: conn, from: io.MultiReader(bytes.NewReader(read), conn), done: make(chan struct{}, 1)}
	select {
	case w.conns <- c:
		<-c.done
	case <-w.closed:
	}
}

type webListener struct{ *web }

func (l webListener) Addr() net.Addr { return l.address }

func (l webListener) Close() error {
	close(l.closed)
	return nil
}

func (l webListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

type webConn struct {
	net.Conn
	from io.Reader
	done chan struct{}
}

func (c *webConn) Read(to []byte) (int, error) { return c.from.Read(to) }

func (c *webConn) Close() error {
	select {
	case c.done <- struct{}{}:
	default:
	}
	return c.Conn.Close()
}
