package workload

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/client"
)

// Writers take these in turn.
var isolations = []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable}

// Options describe one process's part of the load.
type Options struct {
	Client  client.Config
	Buckets []string
	// Each bucket has Total writers, in all processes together. This one runs Count of them, from number First.
	First, Count, Total int
	Think               time.Duration // each writer's pause between requests
}

// Load is a running set of writers.
type Load struct {
	client  *client.Client
	writers []*writer
	group   *errgroup.Group
	running context.Context
	stop    chan struct{}
}

// Start takes the rows that the buckets have now as the ledgers' opening balance, and starts writing.
// Ending ctx abandons requests in flight, and with them the ledgers.
func Start(ctx context.Context, options Options) (*Load, error) {
	config := options.Client
	config.OnRetry = countRetry
	config.ConfigurePool = func(_ string, pool *pgxpool.Config) {
		// Writers of a paused bucket must not starve the others of connections.
		pool.MaxConns = int32(len(options.Buckets)*options.Count) + 1
	}
	router, err := client.New(config)
	if err != nil {
		return nil, err
	}
	l := &Load{client: router, stop: make(chan struct{})}
	for _, bucket := range options.Buckets {
		var rows Rows
		err := router.Read(ctx, bucket, func(tx pgx.Tx) (err error) {
			rows, err = ReadRows(ctx, tx, bucket)
			return err
		})
		if err != nil {
			router.Close()
			return nil, err
		}
		for n := options.First; n < options.First+options.Count; n++ {
			w := &writer{
				client: router, bucket: bucket, isolation: isolations[n%len(isolations)],
				share: int64(n), of: int64(options.Total), ledger: NewLedger(),
			}
			w.adopt(rows)
			l.writers = append(l.writers, w)
		}
	}
	l.group, l.running = errgroup.WithContext(ctx)
	for _, w := range l.writers {
		l.group.Go(func() error { return l.write(context.WithValue(l.running, writerKey{}, w), w, options.Think) })
	}
	return l, nil
}

func (l *Load) write(ctx context.Context, w *writer, think time.Duration) error {
	for {
		if err := w.step(ctx); err != nil {
			return fmt.Errorf("%s writer of bucket %s: %w", w.isolation, w.bucket, err)
		}
		select {
		case <-l.stop:
			return nil
		case <-time.After(think):
		}
	}
}

// Progress is one writer's counts so far.
type Progress struct {
	Bucket           string
	Commits, Retries int64
}

// Progress lists the writers, always in the same order.
func (l *Load) Progress() []Progress {
	all := make([]Progress, len(l.writers))
	for i, w := range l.writers {
		all[i] = Progress{Bucket: w.bucket, Commits: w.commits.Load(), Retries: w.retries.Load()}
	}
	return all
}

// Err is the error that has ended the load, if any. It is meaningless after Stop.
func (l *Load) Err() error { return context.Cause(l.running) }

// Stop lets each request in flight finish, and returns the ledgers by bucket. Call it once.
func (l *Load) Stop() (map[string]*Ledger, error) {
	close(l.stop)
	err := l.group.Wait()
	l.client.Close()
	ledgers := map[string]*Ledger{}
	for _, w := range l.writers {
		if ledgers[w.bucket] == nil {
			ledgers[w.bucket] = NewLedger()
		}
		ledgers[w.bucket].Add(w.ledger)
	}
	return ledgers, err
}
