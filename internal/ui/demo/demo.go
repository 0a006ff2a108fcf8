// Package demo moves two buckets under live writers and checks every key against the writers' ledgers.
// It drives the real commands, by running this program again.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
)

// The limits of Options.Rows. The ledgers hold every key in memory.
const (
	DefaultRows = 20_000
	MaxRows     = 1_000_000
)

var (
	shardNames = []string{"s0", "s1", "s2"}
	buckets    = []string{"0", "1", "2", "3", "4", "5", "6", "7"}
	moving     = []string{"3", "7"}
)

const target = "s2"

func firstOwner(bucket string) string {
	return shardNames[2*slices.Index(buckets, bucket)/len(buckets)]
}

func lastOwner(bucket string) string {
	if slices.Contains(moving, bucket) {
		return target
	}
	return firstOwner(bucket)
}

// Options configure a run.
type Options struct {
	Servers  []string // URLs of three empty databases; by default, throwaway servers
	By       keyspace.By
	Rows     int       // items in each bucket at the start; with intervals, rows in all at the end
	Progress io.Writer // takes the narration and the commands' stderr
	Web      bool      // runs behind the web page until the context ends
	Listen   string    // the page's address
}

// Run runs the demo. Differences from the ledgers are in the report, and are no error here.
func Run(ctx context.Context, options Options) (report *Report, err error) {
	if n := len(options.Servers); n != 0 && n != len(shardNames) {
		return nil, refusal.New(refusal.Usage, "the demo needs %d databases, and got %d", len(shardNames), n).
			Then("give --server three times, or not at all for throwaway servers")
	}
	if options.Rows < 1 || options.Rows > MaxRows {
		return nil, refusal.New(refusal.Usage, "--rows is %d", options.Rows).Then("choose from 1 to %d", MaxRows)
	}
	defer func() {
		// After Ctrl-C, what a killed child reports is only a symptom.
		if err != nil {
			err = cmp.Or(ctx.Err(), err)
		}
		err = errors.Join(err, localpg.Cleanup())
	}()
	s, err := newStage(ctx, options)
	if err != nil {
		return nil, err
	}
	defer s.cancelMoves(context.WithoutCancel(ctx))
	if options.By != keyspace.ByValue {
		return s.grow(ctx, options)
	}
	if options.Web {
		return s.web(ctx, options)
	}
	writers, err := s.startWriters(ctx, think)
	if err != nil {
		return nil, err
	}
	defer writers.kill()
	unmodified, err := s.startUnmodified(ctx, moving[0])
	if err != nil {
		return nil, err
	}
	defer unmodified.close()

	report = &Report{Writers: len(writers) + 1, Unmodified: &unmodified.Unmodified}
	for _, bucket := range moving {
		if err := writers.awaitWrites(); err != nil {
			return nil, err
		}
		move, err := s.move(ctx, bucket)
		if err != nil {
			return nil, err
		}
		report.Moves = append(report.Moves, move)
	}
	if err := writers.awaitWrites(); err != nil {
		return nil, err
	}
	s.say("Stopping the writers, and checking every key against their ledgers.")
	ledgers, err := writers.stop()
	if err != nil {
		return nil, err
	}
	if err := unmodified.stop(); err != nil {
		return nil, err
	}
	ledgers[unmodified.Bucket].Add(unmodified.ledger)
	for _, bucket := range buckets {
		rows, err := s.rows(ctx, lastOwner(bucket), bucket)
		if err != nil {
			return nil, fmt.Errorf("read bucket %s: %w", bucket, err)
		}
		report.judge(bucket, ledgers[bucket], rows)
	}
	return report, nil
}
