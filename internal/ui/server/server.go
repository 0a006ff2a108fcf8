// Package server is the HTTP side of bucketshift serve. The services of internal/ops do the work.
//
//	access.go   decides who may ask what
//	routes.go   the API, which openapi.yaml describes; also metrics.go and page.go
package server

import (
	"context"
	"crypto/tls"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/ops/serve"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// DefaultAddress is on loopback, where reading needs no token.
const DefaultAddress = "127.0.0.1:8432"

const (
	requestTimeout  = time.Minute
	shutdownTimeout = 2 * time.Second
)

// Options say where to listen, and for whom.
type Options struct {
	Address           string
	Token             string   // without one, nothing can be changed over HTTP
	Hosts             []string // further names by which clients reach it
	CertFile, KeyFile string
}

// Listener is an open port with its rules of access.
type Listener struct {
	socket net.Listener
	access access
}

// Listen checks the options and opens the port.
func Listen(ctx context.Context, options Options) (*Listener, error) {
	if (options.CertFile == "") != (options.KeyFile == "") {
		return nil, refusal.New(refusal.Usage, "TLS needs a certificate and its key").Then("give both --tls-cert and --tls-key")
	}
	// Resolved once, so that the address which is judged is the one which is bound.
	address, err := net.ResolveTCPAddr("tcp", options.Address)
	if err != nil || options.Address == "" {
		return nil, refusal.New(refusal.Usage, "cannot listen on %s", refusal.Arg(options.Address)).Then("give --listen as HOST:PORT, such as %s", DefaultAddress)
	}
	access, err := newAccess(options, address.IP.IsLoopback())
	if err != nil {
		return nil, err
	}
	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", address.String())
	if err != nil {
		return nil, refusal.New(refusal.Failed, "%v", err).Then("choose another address with --listen; port 0 takes any that is free")
	}
	if access.certificate != nil {
		socket = tls.NewListener(socket, &tls.Config{Certificates: []tls.Certificate{*access.certificate}, MinVersion: tls.VersionTLS12})
	}
	return &Listener{socket, access}, nil
}

// URL is where a browser on this machine finds the page.
func (l *Listener) URL() string {
	host, port, _ := net.SplitHostPort(l.socket.Addr().String())
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	if l.access.certificate != nil {
		return "https://" + net.JoinHostPort(host, port)
	}
	return "http://" + net.JoinHostPort(host, port)
}

// Close gives the port up.
func (l *Listener) Close() error { return l.socket.Close() }

// server answers for one service, and so for one configuration.
type server struct {
	control  *control.Control
	service  *serve.Service
	log      zerolog.Logger
	access   access
	sampler  sampler
	plans    *plans
	cleaning atomic.Bool // one cleanup runs at a time
}

// handler gives each request to the server of the current service. Only the plans outlast a change of the configuration.
func (l *Listener) handler(supervisor *serve.Supervisor, logger zerolog.Logger) http.Handler {
	var mu sync.Mutex
	var served *serve.Service
	var handler http.Handler
	shown := &plans{}
	handlerOf := func(service *serve.Service) http.Handler {
		mu.Lock()
		defer mu.Unlock()
		if served != service {
			s := &server{control: service.Control, service: service, log: logger, access: l.access, sampler: sampler{lock: semaphore.NewWeighted(1)}, plans: shown}
			served, handler = service, s.handler()
		}
		return handler
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		supervisor.With(r.Context(), func(ctx context.Context, service *serve.Service) { handlerOf(service).ServeHTTP(w, r.WithContext(ctx)) })
	})
}

// Serve answers requests until the context ends. It calls ready once it does.
func (l *Listener) Serve(ctx context.Context, supervisor *serve.Supervisor, logger zerolog.Logger, ready func()) error {
	ctx, stop := context.WithCancel(ctx)
	var group sync.WaitGroup
	defer group.Wait()
	defer stop()
	if ctx.Err() != nil {
		return nil
	}

	web := &http.Server{
		Handler:           l.handler(supervisor, logger),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          log.New(logger.With().Str(zerolog.LevelFieldName, zerolog.LevelWarnValue).Logger(), "", 0),
		ReadHeaderTimeout: 5 * time.Second, ReadTimeout: 10 * time.Second, WriteTimeout: requestTimeout + 10*time.Second, IdleTimeout: time.Minute,
		MaxHeaderBytes: 16 << 10,
	}
	failed := make(chan error, 1)
	group.Go(func() { failed <- web.Serve(l.socket) })
	defer web.Close()
	if !l.access.loopback && l.access.certificate == nil {
		logger.Warn().Msg("the token crosses the network in the clear; give --tls-cert and --tls-key")
	}
	ready()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	_ = web.Shutdown(closing) // whoever is still connected then is cut off
	return nil
}
