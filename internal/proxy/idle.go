package proxy

import (
	"errors"
	"os"
	"time"
)

// awaitClient returns once the client has sent something. A stopping proxy ends the session here, between transactions.
func (s *session) awaitClient() error {
	if s.tx.active() || s.skipping {
		_, err := s.in.Peek(1)
		return err
	}
	for {
		if s.idle.Store(true); s.proxy.stopping.Load() {
			return errShutdown
		}
		stop := func() {}
		if s.listens && s.in.Buffered() == 0 {
			stop = s.watchBackend()
		}
		_, err := s.in.Peek(1)
		s.idle.Store(false)
		stop()
		switch {
		case s.proxy.stopping.Load():
			return errShutdown
		case !s.listens || !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		}
		if err := s.serveListener(); err != nil {
			return err
		}
	}
}

// interruptIfIdle is called once the proxy is stopping. A session that has just woken up sees that, and ends anyway.
func (s *session) interruptIfIdle() {
	if s.idle.Load() {
		_ = s.socket.SetReadDeadline(time.Now()) // this fails only on a closed connection, whose next read says so
	}
}

// disconnect ends a session whatever it is doing.
func (s *session) disconnect() {
	s.socket.Close()
	s.cancelLock.Lock()
	defer s.cancelLock.Unlock()
	if s.running != nil {
		s.running.conn.Close()
	}
}

// watchBackend ends the wait for the client when the shard sends something, or after listenerPoll.
func (s *session) watchBackend() (stop func()) {
	b, done := s.current, make(chan struct{})
	b.in.BeforeRead = nil
	_ = b.conn.SetReadDeadline(time.Now().Add(listenerPoll))
	go func() {
		defer close(done)
		_, _ = b.in.Peek(1) // serveListener reads again, and sees any error
		_ = s.socket.SetReadDeadline(time.Now())
	}()
	return func() {
		_ = b.conn.SetReadDeadline(time.Now())
		<-done
		b.in.BeforeRead = s.out.Flush
		_, _ = b.conn.SetReadDeadline(time.Time{}), s.socket.SetReadDeadline(time.Time{})
	}
}

// serveListener passes notifications on. If there are none it asks the guard, because once the session's key has
// moved, its notifications are sent on another shard, and the client would wait in vain.
func (s *session) serveListener() error {
	quiet := s.current.in.Buffered() == 0
	if !s.current.alive() {
		return sessionLost("the connection to shard %s, on which it listened, is lost", s.current.shard.name)
	}
	key, _ := s.sessionKey(&s.tx)
	if !quiet || key == "" {
		return nil
	}
	_, err := s.current.query(sql("SELECT bucketshift.enter_read($1::pg_catalog.text)", key))
	if answer, refused := refusalOf(problemOf(err)); !refused || answer.Shard == s.current.shard.name && !answer.InDoubt {
		return nil
	}
	s.listens = false // unless it still does, which ends it
	return s.inspect()
}
