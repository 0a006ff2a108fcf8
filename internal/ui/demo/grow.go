package demo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/client"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

const (
	growLimit   = 10 * time.Minute
	growKeys    = 1 << 40
	growWriters = 6
	// A row measures about 70 bytes, so the tables end at some seven times split_above.
	splitAbovePerRow = 10
)

func growConfiguration(options Options) string {
	return fmt.Sprintf(`bucket_column = "item_id"
bucket_by     = %q
keep_source   = "2s"

[auto]
every          = "500ms"
split_above    = "%dB"
rebalance      = true
canary_pause   = "10s"  # all three servers share this machine
canary_latency = "10s"
`, options.By, max(8<<10, splitAbovePerRow*options.Rows))
}

// grow starts with empty tables on one server, and gives serve no command at all.
func (s *stage) grow(ctx context.Context, options Options) (*Report, error) {
	lasting, pace, limit, address := context.WithoutCancel(ctx), think, growLimit, "127.0.0.1:0"
	if options.Web {
		pace, limit, address = webThink/2, webLimit, options.Listen
	}
	serving, stop := context.WithTimeout(ctx, limit)
	defer stop()
	serve, link, err := s.startServe(serving, address)
	if err != nil {
		return nil, err
	}
	writing, abandon := context.WithCancel(lasting)
	defer abandon()
	load, err := workload.Start(writing, workload.Options{
		Client: client.Config{Shards: s.urls, Catalog: s.urls[shardNames[0]]}, Buckets: []string{".."}, Keys: growKeys, Count: growWriters, Total: growWriters, Think: pace,
	})
	if err == nil && options.Web {
		s.say("\nOpen %s\nCtrl-C ends the demo, and checks every key.\n", link)
		<-serving.Done()
	} else if err == nil {
		err = s.awaitSpread(serving, load, options.Rows)
	}
	stop()
	_ = serve.Wait() // it was told to end
	if err != nil {
		return nil, err
	}
	s.say("Stopping the writers, and checking every key against their ledgers.")
	ledgers, err := load.Stop()
	if err != nil {
		return nil, err
	}
	return s.judgeGrowth(lasting, ledgers[".."])
}

// awaitSpread returns once the tables have so many rows, and every shard has had its part of them.
func (s *stage) awaitSpread(ctx context.Context, load *workload.Load, rows int) error {
	// A request adds a row to the log, and a tenth of an item.
	if err := load.Await(ctx, int64(rows/growWriters), workload.Commits); err != nil {
		return err
	}
	return s.on(ctx, shardNames[0], func(conn *pgx.Conn) error {
		for {
			var spread, stopped bool
			err := conn.QueryRow(ctx, `
				SELECT count(DISTINCT shard) = $1 AND NOT EXISTS (SELECT FROM bucketshift.run WHERE ended_at IS NULL),
				       EXISTS (SELECT FROM bucketshift.decision WHERE action = 'stop') FROM bucketshift.route`, len(shardNames)).Scan(&spread, &stopped)
			if stopped {
				return errors.New("[auto] has stopped, for the reason above")
			}
			if err != nil || spread {
				return err
			}
			if err := retry.Sleep(ctx, 100*time.Millisecond); err != nil {
				return fmt.Errorf("waiting for serve to use every shard: %w", err)
			}
		}
	})
}

func (s *stage) judgeGrowth(ctx context.Context, ledger *workload.Ledger) (*Report, error) {
	status, err := s.status(ctx)
	if err != nil {
		return nil, err
	}
	report, buckets := &Report{Writers: growWriters, Moves: []Move{}}, map[string]int{}
	for _, move := range status.Moves {
		if move.Live { // a cutover that serve has left half done has no owner yet
			if _, err := s.run(ctx, "move", move.Bucket, "--to", move.Target); err != nil {
				return nil, err
			}
			return s.judgeGrowth(ctx, ledger)
		}
		if move.CutoverAt != nil {
			report.Moves = append(report.Moves, move.Move)
		}
	}
	for _, route := range status.Routes {
		buckets[route.Shard]++
	}
	rows, counts, err := workload.ReadOwned(ctx, s.urls)
	for _, name := range shardNames {
		report.Shards = append(report.Shards, Shard{name, buckets[name], counts[name]})
	}
	report.judge("", ledger, rows)
	return report, err
}
