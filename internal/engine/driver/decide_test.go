package driver

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

const group = 7

func move(bucket string, goal catalog.Goal) catalog.Move {
	return catalog.Move{Bucket: bucket, Goal: goal}
}

func guard(state fence.State, move int64) fence.Guard { return fence.Guard{State: state, Move: move} }

func TestWhatAnAttemptDoes(t *testing.T) {
	active, migrating, moved := guard(fence.Active, 0), guard(fence.Migrating, group), guard(fence.Moved, group)
	hold, cutover, cancel := move("a", catalog.Hold), move("a", catalog.Cutover), move("a", catalog.Cancel)
	recorded := cutover
	recorded.Phase = catalog.Moved
	for name, c := range map[string]struct {
		a     catalog.Move
		guard fence.Guard
		facts Facts
		want  Action
		moves string
	}{
		"a new move":                      {cutover, active, Facts{}, Replicate, "ab"},
		"a move under way":                {hold, migrating, Facts{}, Replicate, "ab"},
		"nobody waits for it":             {hold, migrating, Facts{Satisfied: true}, Leave, "ab"},
		"one bucket is cancelled":         {cancel, migrating, Facts{Satisfied: true}, Cancel, "a"},
		"the COMMIT got no answer":        {cutover, moved, Facts{}, RollForward, "a"},
		"a cancel came too late":          {cancel, moved, Facts{Satisfied: true}, RollForward, "a"},
		"a later move has had the bucket": {cancel, guard(fence.Moved, group+1), Facts{}, EndOvertaken, "a"},
		"an earlier move has left":        {cutover, guard(fence.Moved, group-1), Facts{}, Replicate, "ab"},
		"a promoted source has an intent": {cancel, migrating, Facts{InDoubt: true}, Recover, "ab"},
		"a restored source owns it again": {recorded, migrating, Facts{}, Recover, "ab"},
	} {
		t.Run(name, func(t *testing.T) {
			c.facts.Group, c.facts.Guards = group, fence.Guards{"a": c.guard, "b": migrating}
			got, moves := Next(c.facts, []catalog.Move{c.a, move("b", catalog.Cutover)})
			if buckets := strings.Join(catalog.Buckets(moves), ""); got != c.want || buckets != c.moves {
				t.Errorf("got action %d for %s, want %d for %s", got, buckets, c.want, c.moves)
			}
		})
	}
}

func TestWhatFollowsWhenReady(t *testing.T) {
	for facts, want := range map[readyFacts]readyAction{
		{}:                                stayInSync,
		{wanted: true}:                    tryCutover,
		{wanted: true, departed: true}:    tryCutover,
		{wanted: true, obstructed: true}:  stayInSync,
		{wanted: true, mustCompare: true}: compareRanges,
		{wanted: true, departed: true, mustCompare: true}: sealDeparted,
		{wanted: true, departed: true, obstructed: true}:  sealDeparted,
	} {
		if got := nextWhenReady(facts); got != want {
			t.Errorf("%+v: got %d, want %d", facts, got, want)
		}
	}
}

func TestWhatFollowsAFailure(t *testing.T) {
	sqlstate := func(code string) error { return fmt.Errorf("wrapped: %w", &pgconn.PgError{Code: code}) }
	redefined := decoder.RedefinedError{Table: &schema.Table{}}
	for name, c := range map[string]struct {
		err  error
		want []nextStep // as it comes again and again
	}{
		"a lost lease":        {catalog.ErrLeaseLost, []nextStep{leave}},
		"new goals":           {attempt.ErrRestart, []nextStep{restart, restart, restart, restart}},
		"a lost connection":   {sqlstate("08006"), []nextStep{tryLater, tryLater, tryLater, tryLater}},
		"a lost slot":         {decoder.ErrGap, []nextStep{tryLater, tryLater, tryLater, tryLater}},
		"a refusal":           {refusal.New(refusal.Refused, "no"), []nextStep{stop}},
		"a full disk":         {sqlstate(pg.DiskFull), []nextStep{stop}},
		"an unexpected error": {sqlstate("42703"), []nextStep{tryLater, tryLater, stop}},
		"DDL in the stream":   {redefined, []nextStep{restart, tryLater, tryLater, stop}},
	} {
		var m memory
		for i, want := range c.want {
			if got := m.nextStepOf(c.err); got != want {
				t.Errorf("%s, time %d: got %d, want %d", name, i+1, got, want)
			}
		}
	}
	var m memory
	m.nextStepOf(fence.OutrankedError{Generation: 9})
	m.nextStepOf(attempt.ErrRewound)
	if m.generation != 9 || m.replica.Distrust == nil {
		t.Errorf("the next attempt would start from generation %d, and distrust its streams for %v", m.generation, m.replica.Distrust)
	}
}

func TestWhatAStopLeaves(t *testing.T) {
	begun, untouched := fence.Guards{"a": guard(fence.Migrating, group)}, fence.Guards{"a": guard(fence.Active, 0)}
	for name, c := range map[string]struct {
		commit commitPoint
		guards fence.Guards
		goal   catalog.Goal
		want   stopAction
	}{
		"the source was never reached": {unread, nil, catalog.Cutover, keepSlots},
		"a cancel has failed":          {ahead, begun, catalog.Cancel, keepSlots},
		"nothing has begun":            {ahead, untouched, catalog.Cutover, cancelMoves},
		"rows have been copied":        {ahead, begun, catalog.Hold, sealAndDrop},
		"a COMMIT has been sent":       {possible, begun, catalog.Cancel, dropSlots},
	} {
		if got := nextAtStop(c.commit, group, c.guards, members{move("a", c.goal)}); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestWavesTakeBusyBucketsLastAndAlone(t *testing.T) {
	var wanted members
	for n := range fence.MaxWave + 1 {
		wanted = append(wanted, move(fmt.Sprint(n), catalog.Cutover))
	}
	w := newWaves()
	first := w.next(wanted)
	if len(first) != fence.MaxWave {
		t.Fatalf("the first wave has %d buckets", len(first))
	}
	for range maxMisses {
		w.missed(first[:2], first[1:2].buckets())
	}
	if got := w.next(wanted[:3]).buckets(); !slices.Equal(got, []string{"1", "2"}) {
		t.Errorf("a bucket that was always busy is still in the wave %v", got)
	}
	if got := w.next(wanted[:1]).buckets(); !slices.Equal(got, []string{"0"}) {
		t.Errorf("it gets %v, and not a try of its own", got)
	}
	if w.inside["0"] = (pg.Holders{{PID: 1}}); w.next(wanted[:1]) != nil {
		t.Error("it is tried while a transaction stays in it")
	}
}
