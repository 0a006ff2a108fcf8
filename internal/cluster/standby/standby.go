// Package standby sends a shard's bulk reads to the standby that the configuration names, whenever that gives the same answer.
//
// A read stands between two watermarks, which the primary commits and the standby must show. The first makes it at least as new
// as any snapshot that the primary had before. The second shows that the standby was still following that very primary
// when the read ended. A system identifier and a timeline would not: a clone has the same, and two promotions can choose one number.
package standby

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

const (
	// Patience is how long a standby may take to show a watermark, or to answer.
	Patience = 5 * time.Second
	// A read is tried this often on the standby while its replay cancels it.
	maxConflicts = 3
	// After a failure the standby is left alone for a time, which doubles until a read there succeeds.
	firstRest, maxRest = 5 * time.Second, 2 * time.Minute
)

// Config says whose reads these are.
type Config struct {
	Server    config.Server // the primary
	Primary   *pgxpool.Pool
	Name      string // of the connections to the standby
	Watermark WatermarkFunc
	// Report learns why reads have gone back to the primary, and with "" that they are on the standby again.
	Report   func(fallback string)
	Reported string // what an earlier Reader has last reported
}

// Reader reads one shard. It is safe for concurrent use.
type Reader struct {
	config     Config
	watermarks watermarks

	mu       sync.Mutex
	link     *link
	fallback string
	rest     time.Duration
	until    time.Time
}

// New connects to nothing yet. Without a standby, every read goes to the primary.
func New(c Config) *Reader {
	return &Reader{config: c, watermarks: watermarks{make: c.Watermark}, fallback: c.Reported}
}

// Close ends the connections to the standby.
func (r *Reader) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.link != nil {
		r.link.close(context.Canceled)
	}
}

// Source is where one try of a read goes.
type Source struct {
	DB *pgxpool.Pool
	// Confirm fails unless all that has been read is the primary's. A read calls it before it commits
	// anything that rests on that, and is not tried again afterwards. Otherwise Read calls it at the end.
	Confirm func() error
	// CatchUp waits until DB has all that the primary has committed so far.
	CatchUp func() error
	// Hurry makes both fail with ErrBehind once they have waited so long in all. It is for a read that holds locks.
	Hurry func(within time.Duration)
}

// ErrBehind is no fault of the standby's: it lags by more than one read could wait for.
var ErrBehind = errors.New("the standby is behind")

// Primary is the Source for a read that stays there.
func Primary(db *pgxpool.Pool) Source {
	current := func() error { return nil }
	return Source{DB: db, Confirm: current, CatchUp: current, Hurry: func(time.Duration) {}}
}

// Work is a read. It may be run several times, and its context ends if the standby is lost.
type Work func(ctx context.Context, from Source) error

// Read runs work on the standby, or else on the primary.
func (r *Reader) Read(ctx context.Context, work Work) error {
	onPrimary := func() error { return work(ctx, Primary(r.config.Primary)) }
	l, err := r.open()
	if err != nil {
		return err
	}
	if l == nil {
		return onPrimary()
	}
	again, err := r.try(ctx, l, work)
	for tries := 1; again && conflict(err) && tries < maxConflicts; tries++ {
		again, err = r.try(ctx, l, work)
	}
	if err == nil {
		r.succeeded(l)
	}
	if !again {
		return err
	}
	if _, certain := errors.AsType[standbyFault](err); certain {
		r.failed(l, err)
		return onPrimary()
	}
	// Work may involve another server. The fault was the standby's only if the primary does better.
	if err := onPrimary(); err != nil {
		return err
	}
	r.failed(l, fmt.Errorf("a read there failed: %w", err))
	return nil
}

// try reports whether a failure may be the standby's, and work may be run again.
func (r *Reader) try(ctx context.Context, l *link, work Work) (again bool, err error) {
	reading, done := l.use(ctx)
	defer done()
	gaveWay := pg.NoteGivingWay()
	var left *time.Duration
	await := func() error {
		watermark, err := r.watermarks.next(ctx)
		if err != nil {
			return fmt.Errorf("committing a watermark on %s for its standby: %w", r.config.Server.Name, err)
		}
		var deadline time.Time
		if left != nil {
			deadline = time.Now().Add(*left)
			defer func() { *left = time.Until(deadline) }()
		}
		return l.await(reading, watermark, deadline)
	}
	confirmed := false
	confirm := func() error {
		err := await()
		confirmed = err == nil
		return err
	}
	if err := await(); err != nil {
		_, again = errors.AsType[standbyFault](err)
		return again && ctx.Err() == nil, err
	}
	err = work(reading, Source{DB: l.db, Confirm: confirm, CatchUp: await, Hurry: func(within time.Duration) { left = &within }})
	if err == nil && !confirmed {
		err = confirm()
	}
	switch _, certain := errors.AsType[standbyFault](err); {
	case err == nil, confirmed, ctx.Err() != nil, errors.Is(err, ErrBehind):
		return false, err
	case gaveWay() && pg.Transient(err): // no fault of the standby's, and so no reason to load the primary
		return false, err
	case reading.Err() != nil:
		return true, standbyFault{context.Cause(reading)}
	default:
		// A standby checks no constraint.
		return certain || pg.Transient(err) || pg.Code(err) != "" && !strings.HasPrefix(pg.Code(err), "23"), err
	}
}

// conflict reports whether replay has cancelled a query. At READ COMMITTED a read has no other cause for these.
func conflict(err error) bool {
	return pg.Code(err) == pg.SerializationFailure || pg.Code(err) == pg.Deadlock
}

// open returns nil while reads go to the primary.
func (r *Reader) open() (_ *link, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if server := r.config.Server.Standby; r.link == nil && server != nil && !time.Now().Before(r.until) {
		r.link, err = openLink(*server, r.config.Name)
	}
	return r.link, err
}

func (r *Reader) succeeded(l *link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.link == l && r.fallback != "" {
		r.fallback, r.rest = "", 0
		r.config.Report("")
	}
}

// failed counts once for a link, however many reads it has carried.
func (r *Reader) failed(l *link, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.link != l {
		return
	}
	l.close(cause)
	r.rest = min(cmp.Or(2*r.rest, firstRest), maxRest)
	r.link, r.until = nil, time.Now().Add(r.rest)
	fallback := fmt.Sprintf("reads go to the primary of %s, and not to its standby: %s", r.config.Server.Name, describe(cause))
	if fallback != r.fallback {
		r.fallback = fallback
		r.config.Report(fallback)
	}
}

func describe(cause error) string {
	problem, _, _ := strings.Cut(refusal.From(pg.Unreachable("it", cause)).Problem, "\n")
	return problem
}
