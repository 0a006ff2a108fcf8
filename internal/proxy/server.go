// Package proxy speaks PostgreSQL's protocol, passes the guard for its clients and follows redirects.
//
// Each session has one goroutine, which owns all its state. It reads a batch of the client's messages (batch.go),
// decides where they run and which guards go before them (plan.go), sends that in one write (send.go) and relays the
// answers (relay.go). If a guard refuses, the statement behind it has not run. The session then goes to the next
// shard (search.go, switch.go), repeats there how its transaction began (transaction.go), and goes on.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/proxy/oids"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/route"
)

// Options are those of the command line.
type Options struct {
	Address           string // overrides the configuration's
	CertFile, KeyFile string
	Log               zerolog.Logger
}

// Proxy is a listener and its sessions.
type Proxy struct {
	options  config.Proxy
	log      zerolog.Logger
	listener net.Listener
	loopback bool
	tls      *tls.Config
	metrics  *metrics
	web      *http.Server
	guards   map[guardKind]*prepared

	layout atomic.Pointer[layout]
	routes *route.Cache
	names  nameCache
	types  oids.Registry
	trust  trustCache

	stopping atomic.Bool
	mu       sync.Mutex
	sessions map[*session]bool
	byCancel map[cancelKey]*session // those that have logged in
}

// Listen binds the address.
func Listen(ctx context.Context, cfg *config.Config, options Options) (*Proxy, error) {
	p := &Proxy{
		options: cfg.Proxy, log: options.Log, routes: route.NewCache(maxRoutes), metrics: newMetrics(),
		sessions: map[*session]bool{}, byCancel: map[cancelKey]*session{},
	}
	p.layout.Store(newLayout(cfg, &layout{}))
	p.guards, p.web = newGuards(cfg.Proxy.Setting), newWebServer(p.metrics)
	if options.Address != "" {
		p.options.Listen = options.Address
	}
	// Resolved once, so that the address which is judged is the one which is bound.
	address, err := net.ResolveTCPAddr("tcp", p.options.Listen)
	if err != nil {
		return nil, refusal.New(refusal.Usage, "cannot listen on %s", refusal.Arg(p.options.Listen)).
			Then("give --listen as HOST:PORT, such as %s", config.DefaultProxyAddress)
	}
	p.loopback = address.IP.IsLoopback()
	switch {
	case options.CertFile != "" || options.KeyFile != "":
		certificate, err := tls.LoadX509KeyPair(options.CertFile, options.KeyFile)
		if err != nil {
			return nil, refusal.New(refusal.Usage, "cannot use the certificate: %v", err).Then("give both --tls-cert and --tls-key, as PEM files")
		}
		p.tls = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12, NextProtos: []string{"postgresql"}}
	case !p.loopback:
		return nil, refusal.New(refusal.Usage, "on %s passwords would cross the network in the clear", refusal.Arg(p.options.Listen)).
			Then("give --tls-cert and --tls-key, or --listen %s", config.DefaultProxyAddress)
	}
	if p.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", address.String()); err != nil {
		return nil, refusal.New(refusal.Failed, "%v", err).Then("choose another address with --listen; port 0 takes any that is free")
	}
	return p, nil
}

// Address is where the proxy listens.
func (p *Proxy) Address() string { return p.listener.Addr().String() }

// Serve works until the context ends. It then lets open transactions finish, for drainTimeout at most.
func (p *Proxy) Serve(ctx context.Context) {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	defer context.AfterFunc(ctx, func() { p.listener.Close() })()

	var running sync.WaitGroup
	for ctx.Err() == nil {
		conn, err := p.listener.Accept()
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				p.log.Warn().Err(err).Msg("cannot accept a connection")
				time.Sleep(100 * time.Millisecond) // usually no file descriptor is left, until a session ends
			}
			continue
		}
		if s := newSession(life, p, conn); p.add(s) {
			running.Go(s.serve)
		} else {
			conn.Close()
		}
	}

	p.stopping.Store(true)
	p.eachSession((*session).interruptIfIdle)
	impatient := time.AfterFunc(drainTimeout, func() {
		end()
		p.eachSession((*session).disconnect)
	})
	defer impatient.Stop()
	running.Wait()
}

// add allows twice max_connections, so that a client over the limit can be told so, and a cancel request gets through.
func (p *Proxy) add(s *session) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.sessions) >= 2*p.options.MaxConnections+16 {
		return false
	}
	p.sessions[s] = true
	return true
}

func (p *Proxy) remove(s *session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.sessions, s)
	delete(p.byCancel, s.cancelKey)
	p.metrics.sessions.Set(float64(len(p.byCancel)))
}

func (p *Proxy) eachSession(do func(*session)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for s := range p.sessions {
		do(s)
	}
}
