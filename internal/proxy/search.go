package proxy

import (
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/route"
)

// search is one statement's way to its shard. The zero value means that nothing has gone wrong.
type search struct {
	route.Search
	key        string
	since      time.Time
	pause      time.Duration // before the next attempt
	tried      []*shard      // in this round of asking every shard
	known      bool          // some shard may have the key
	blind      bool          // no hint has led to the next shard
	redirected bool
	askedKey   bool     // the server has been asked for the settings, so their key needs no check
	failure    *problem // the search is over, and the statement fails with this
}

// refusalOf reports whether an error of a guard is one after which another attempt may succeed.
func refusalOf(p *problem) (route.Answer, bool) {
	switch {
	case p == nil:
		return route.Answer{}, false
	case p.Code == pg.SerializationFailure, p.Code == pg.Deadlock, p.Code == pg.LockNotAvailable:
		return route.Answer{Reason: route.Conflict}, true
	}
	return route.Parse(p.Code, p.Detail)
}

// follow decides where the next attempt goes, and reports whether there is to be one.
func (s *session) follow(key string, from *shard, answer route.Answer) bool {
	f := &s.search
	if f.since.IsZero() || f.key != key {
		*f = search{key: key, since: time.Now(), askedKey: f.askedKey}
	}
	if time.Since(f.since) > time.Duration(s.proxy.options.MaxWait) {
		return false
	}
	s.proxy.metrics.retries.WithLabelValues(string(answer.Reason)).Inc()
	f.Next.Shard, f.redirected, f.tried = from.name, true, append(f.tried, from)
	f.pause, f.known = f.Follow(answer), f.known || answer.Reason != route.UnknownBucket
	l := s.proxy.layout.Load()
	if f.Next.Shard != "" && l.shard(f.Next.Shard) == nil {
		l = s.proxy.reload()
	}
	if f.blind = l.shard(f.Next.Shard) == nil; !f.blind {
		return true
	}
	f.DropToken()
	for _, shard := range l.likelyUpFirst(nil) {
		if !slices.Contains(f.tried, shard) {
			f.Next.Shard, f.pause = shard.name, 0
			return true
		}
	}
	if !f.known && len(s.proxy.reload().shards) == len(l.shards) {
		return false
	}
	f.Next.Shard, f.tried, f.pause = from.name, nil, max(f.pause, 10*time.Millisecond)
	return true
}

// missed continues the search after a shard could not be used. If it returns an error, the session ends.
func (s *session) missed(p *plan, err error) error {
	if _, lost := errors.AsType[errSessionLost](err); lost || s.search.failure != nil {
		return err
	}
	answer := route.Answer{Reason: route.Unreachable}
	switch {
	case !unreachable(err) && !s.search.blind:
		return err // the shard refuses the login
	case !unreachable(err):
		answer.Reason = route.UnknownBucket
	}
	if !s.follow(p.key, p.shard, answer) {
		s.search.failure = problemOf(err)
		if s.search.failure == nil {
			return err
		}
	} else if p.fixed {
		s.search.pause = max(s.search.pause, 50*time.Millisecond)
	}
	return nil
}

// pause waits for at least half of the search's pause, at random, so that refused sessions do not return together.
func (s *session) pause() error {
	if err := s.out.Flush(); err != nil {
		return err
	}
	half := s.search.pause / 2
	s.search.pause = 0
	select {
	case <-time.After(half + rand.N(half)):
	case <-s.cancelled:
		s.search.failure = errCancelled
	case <-s.life.Done():
		return errShutdown
	}
	if hungUp(s.socket) {
		return io.EOF // a statement whose client has given up must not run later
	}
	return nil
}

// passed notes that a guard has let the session in. bucket is the name of the key's interval, if the guard was asked for it.
func (s *session) passed(g *guard, bucket string) {
	t, here := &s.tx, s.current.shard.name
	switch t.enter(g); g.mode {
	case lockOnly:
		return
	case lockForWrite:
		s.proxy.metrics.writes.Inc()
	default:
		s.proxy.metrics.reads.Inc()
	}
	if g.cached != here {
		s.proxy.routes.Put(g.key, route.Hint{Shard: here, Bucket: bucket})
	}
	if !s.search.since.IsZero() {
		if s.search.key != "" && (s.search.key != g.key || g.mode == checkOnly) {
			return // the guard that has refused may be still to come, and max_wait counts from its first refusal
		}
		s.proxy.metrics.waits.Observe(time.Since(s.search.since).Seconds())
	}
	s.search = search{}
}
