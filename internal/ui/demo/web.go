package demo

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/client"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

const (
	// The ledgers grow for as long as the writers run, so behind the page they write slowly, and not for ever.
	webThink = 100 * time.Millisecond
	webLimit = 4 * time.Hour
	// The rate at which the page's first copies take some ten seconds, in bytes a second for each of Options.Rows.
	webRate = 2
)

// webShares give the page buckets of different sizes.
var webShares = map[string]float64{"0": 1, "1": 0.45, "2": 0.2, "3": 0.6, "4": 0.8, "5": 0.15, "6": 0.35, "7": 0.7}

// web keeps the writers and a serve running until ctx ends, and then judges the buckets wherever they have gone.
func (s *stage) web(ctx context.Context, options Options) (*Report, error) {
	// Ctrl-C is the ordinary end here, and the writers must live to hand in their ledgers.
	lasting := context.WithoutCancel(ctx)
	writers, err := s.startWriters(lasting, webThink)
	if err != nil {
		return nil, err
	}
	defer writers.kill()
	serving, stop := context.WithTimeout(ctx, webLimit)
	defer stop()
	serve, link, err := s.startServe(serving, options.Listen)
	if err != nil {
		return nil, err
	}
	rate := fmt.Sprintf("--max-copy-rate=%dkB", max(webRate*options.Rows>>10, 10))
	_, err = s.run(ctx, "move", moving[0], "--to", target, "--detach", rate)
	if err == nil {
		_, err = s.run(ctx, "move", moving[1], "--to", target, "--detach", "--hold", rate)
	}
	if err == nil {
		s.say("\nOpen %s\nBucket %s moves by itself; bucket %s waits for you to cut it over. Move any other, or plan a rebalance.\n"+
			"Ctrl-C ends the demo, and checks every key.\n", link, moving[0], moving[1])
	} else {
		stop()
	}
	if ended := serve.Wait(); serving.Err() == nil {
		return nil, errors.Join(errors.New("bucketshift serve has ended"), ended)
	}
	if err != nil {
		return nil, err
	}
	return s.judgeWherever(lasting, writers)
}

func (s *stage) startServe(ctx context.Context, address string) (serve *exec.Cmd, link string, err error) {
	token := rand.Text()
	serve, link, err = s.startListener(ctx, "serve", address, "BUCKETSHIFT_TOKEN="+token)
	return serve, link + "/#token=" + token, err
}

type listedMove struct {
	Move
	Live      bool       `json:"live"`
	CutoverAt *time.Time `json:"cutover_at"`
}

type listing struct {
	Routes []struct{ Shard string }
	Moves  []listedMove
}

func (s *stage) status(ctx context.Context) (status listing, err error) {
	out, err := s.command(ctx, "status", "--json").Output()
	if err == nil {
		err = json.Unmarshal(out, &status)
	}
	return status, err
}

// cancelMoves ends the live moves on servers that stay. Nobody would resume them, so their slots would retain WAL for ever.
func (s *stage) cancelMoves(ctx context.Context) {
	if s.throwaway {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, cancelTimeout)
	defer cancel()
	status, failed := s.status(ctx)
	for _, move := range status.Moves {
		if !move.Live {
			continue
		}
		if _, err := s.run(ctx, "cancel", move.Bucket); err != nil { // it may be past its cutover
			_, err = s.run(ctx, "move", move.Bucket, "--to", move.Target)
			failed = errors.Join(failed, err)
		}
	}
	if failed != nil {
		s.say("Look for leftover slots in pg_replication_slots.")
	}
}

func (s *stage) judgeWherever(ctx context.Context, writers writerSet) (*Report, error) {
	s.say("Stopping the writers, and checking every key against their ledgers.")
	ledgers, err := writers.stop()
	if err != nil {
		return nil, err
	}
	status, err := s.status(ctx)
	if err != nil {
		return nil, err
	}
	report := &Report{Writers: len(writers), Moves: []Move{}}
	for _, move := range status.Moves {
		if move.CutoverAt != nil { // the ledgers are by bucket, so each has one line: its latest move
			report.Moves = append(slices.DeleteFunc(report.Moves, func(m Move) bool { return m.Bucket == move.Bucket }), move.Move)
		}
	}
	router, err := client.New(client.Config{Shards: s.urls, Catalog: s.urls[shardNames[0]]})
	if err != nil {
		return nil, err
	}
	defer router.Close()
	for _, bucket := range buckets {
		var rows workload.Rows
		err := router.Read(ctx, bucket, func(tx pgx.Tx) (err error) {
			rows, err = workload.ReadRows(ctx, tx, bucket)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("read bucket %s: %w", bucket, err)
		}
		report.judge(bucket, ledgers[bucket], rows)
	}
	return report, nil
}
