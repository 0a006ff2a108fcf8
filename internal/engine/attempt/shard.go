package attempt

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/cluster/standby"
	"github.com/bucketshift/bucketshift/internal/cluster/subscribers"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// Shard is an attempt's source or its target. These are all the connections that it opens there.
type Shard struct {
	Name string
	Slot decoder.Slot

	// Connect and Open set the rest.
	Server  config.Server
	Started string // when the server was, as of the claim; "" until that is raised
	// Serial is one connection for all that the replica sends, so a pause finds its statements prepared and its caches filled.
	Serial *pgxpool.Pool
	// Light is one connection for small questions.
	Light *pgxpool.Pool
	// Bulk has one for each worker, and one for the fence or for reading the definitions.
	Bulk *pgxpool.Pool
	// Reads is for a bucket's rows in bulk, on the source. It uses Bulk unless the shard has a standby.
	Reads *standby.Reader
	// Downstream is the other readers of the target's changes, as they were when its connections were chosen.
	Downstream subscribers.Downstream
	Stream     *decoder.Stream // nil until Read

	env         *Env
	peer        string
	isTarget    bool
	streamsFrom pg.LSN
	dialed      func() (*decoder.Stream, error) // from Dial until the stream is read
	lent        []*pg.Lent
	reserved    bool        // a connection of Bulk may hold disk space; see ReserveDisk
	roomy       atomic.Bool // the probe has last seen plenty of spare connections

	connecting sync.Once
	connectErr error

	noting     sync.Mutex // held while the probe may record standbys
	doneNoting bool
}

// Connect opens the first connection of each pool, and changes nothing. db is a pool that is open already.
// keepReserve leaves the server's last connections to others. A second call waits for the first, and has its result.
func (s *Shard) Connect(ctx context.Context, server config.Server, db *pgxpool.Pool, keepReserve bool) error {
	s.connecting.Do(func() { s.connectErr = pg.Unreachable(s.Name, s.connect(ctx, server, db, keepReserve)) })
	return s.connectErr
}

func (s *Shard) connect(ctx context.Context, server config.Server, db *pgxpool.Pool, keepReserve bool) error {
	s.Server = server
	if s.isTarget {
		if err := s.readDownstream(ctx, db); err != nil {
			return err
		}
	}
	light := pg.Use{Name: s.env.Claim.Name(), Writes: s.isTarget, KeepReserve: keepReserve}
	bulk := light
	bulk.Origin = s.Downstream.UsesOrigin()
	serial := bulk
	serial.ByKey = true
	unopened := 0
	for _, wanted := range []struct {
		pool **pgxpool.Pool
		use  pg.Use
		size int32
	}{{&s.Serial, serial, 1}, {&s.Light, light, 1}, {&s.Bulk, bulk, config.MaxCopyWorkers + 1}} {
		lent, err := s.env.Spares.Take(server, wanted.use, wanted.size)
		if err != nil {
			return err
		}
		*wanted.pool, s.lent = lent.Pool, append(s.lent, lent)
		if lent.Stat().TotalConns() == 0 {
			unopened++
		}
	}
	if keepReserve && unopened > 0 {
		release, err := pg.Book(ctx, s.Name, db, unopened)
		if err != nil {
			return err
		}
		defer release()
	}
	var pools errgroup.Group
	for _, lent := range s.lent {
		pools.Go(func() error { return lent.AcquireFunc(ctx, func(*pgxpool.Conn) error { return nil }) })
	}
	err := pools.Wait()
	if keepReserve {
		s.lent[len(s.lent)-1].GrowBy(s.bookBulk) // only Bulk grows
	}
	return err
}

// bookBulk books one more connection of Bulk, unless the server is far from full.
func (s *Shard) bookBulk(ctx context.Context) (release func(), err error) {
	if s.roomy.Load() {
		return func() {}, nil
	}
	return pg.Book(ctx, s.Name, s.Light, 1)
}

// Open follows Connect. It raises the claim, and probes the server until ctx ends.
func (s *Shard) Open(ctx context.Context) (err error) {
	pg.LookWith(ctx, s.Server, s.Light)
	if !s.isTarget {
		s.Reads = s.newReader()
	}
	// The probe starts first, since it is what ends a wait on a server that hangs.
	s.env.Tasks.Go(ctx, s.probe)
	s.Started, err = s.env.Claim.Raise(ctx, s.Bulk, s.peer)
	return pg.Unreachable(s.Name, err)
}

// readDownstream decides whether the connections take a replication origin. It refuses nothing, since a cancel or a take_over may follow.
func (s *Shard) readDownstream(ctx context.Context, db *pgxpool.Pool) (err error) {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	if s.Downstream, err = subscribers.ReadDownstream(ctx, db, s.env.Config); err != nil {
		return err
	}
	return s.Downstream.CheckRoom(ctx, db)
}

// DownstreamObstacle says why the attempt may not write rows on its target, or returns nil.
func (s *Shard) DownstreamObstacle(ctx context.Context) (*refusal.Refusal, error) {
	now, err := subscribers.AwaitDownstream(ctx, s.Light, s.env.Config)
	if err == nil && !s.Downstream.UsesOrigin() {
		err = now.CheckRoom(ctx, s.Light)
	}
	if r := now.Obstacle(s.Name); err != nil || r != nil {
		return r, err
	}
	if now.UsesOrigin() != s.Downstream.UsesOrigin() { // the connections are no longer of the right kind
		return nil, ErrRestart
	}
	return nil, nil
}

// newReader gives the source's bulk reads to its standby. Each is then as new as one on the primary would
// be, so all that rests on "no older than the stream" holds for it. Reads of a bucket's rows by key stay on the primary.
func (s *Shard) newReader() *standby.Reader {
	var trouble string
	s.env.Meter.Update(func(p *monitor.Progress) {
		if s.Server.Standby == nil {
			p.StandbyTrouble = ""
		}
		trouble = p.StandbyTrouble
	})
	return standby.New(standby.Config{
		Server: s.Server, Primary: s.Bulk, Name: s.env.Claim.Name(), Reported: trouble,
		Watermark: func(ctx context.Context) (standby.Watermark, error) {
			condition, err := s.env.Claim.Stamp(ctx, s.Bulk)
			return standby.Watermark(condition), err
		},
		Report: func(trouble string) {
			s.env.Meter.Update(func(p *monitor.Progress) { p.StandbyTrouble = trouble })
			if trouble != "" {
				s.env.Warn(trouble)
			}
		},
	})
}

func (s *Shard) close(sound bool) {
	s.ReleaseDisk()
	if s.Reads != nil {
		s.Reads.Close()
	}
	var pools []*pgxpool.Pool
	for _, lent := range s.lent {
		if sound {
			s.env.Spares.Keep(lent)
		} else {
			pools = append(pools, lent.Pool)
		}
	}
	pg.ClosePools(pools...)
}

// AsClaimant runs work that cannot be in a transaction. A newer claim ends this connection, so one check at its start is enough.
func (s *Shard) AsClaimant(ctx context.Context, db *pgxpool.Pool, work func(conn *pgxpool.Conn) error) error {
	return db.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		if err := s.env.Claim.Check(ctx, conn); err != nil {
			return err
		}
		return work(conn)
	})
}

// AwaitWriters waits for the transactions that have written to tables so far. Some of that may be in no stream, and not yet visible either.
func (s *Shard) AwaitWriters(ctx context.Context, tables []*schema.Table) error {
	if len(tables) == 0 {
		return nil
	}
	defer s.env.Meter.EndWait(monitor.ForStep)
	return pg.Writing(schema.LeafOIDs(tables...)).Await(ctx, s.Bulk, func(old pg.Holders) {
		reason := "transactions on " + s.Name + " that began before the move's slot, or wait for a synchronous standby: " + old.String()
		s.env.Meter.Wait(monitor.ForStep, reason, monitor.EndOlderWriters)
	})
}
