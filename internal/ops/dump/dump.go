// Package dump writes one bucket's rows as a script for psql.
//
// The script loads into any database that has the tables, as their owner. It is one transaction that ends with its last lines,
// so a dump that fails on the way loads nothing.
package dump

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/schema"
)

const probeInterval = 500 * time.Millisecond

// Request asks for a dump.
type Request struct {
	Bucket  string // in its canonical spelling
	Rate    int64  // bytes a second; 0 is no limit
	Observe func(Progress)
}

// Progress is how far a dump has come.
type Progress struct {
	Shard       string
	Rows, Bytes int64
	WaitingFor  string
}

// Write reads the bucket on its owner, and writes the script to w. After an error, a write to w may still be blocked.
func Write(ctx context.Context, c *cluster.Cluster, r Request, w io.Writer) (Progress, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := openSnapshot(ctx, c, r.Bucket)
	if err != nil {
		return Progress{}, err
	}
	defer s.close()
	if err := checkRules(ctx, s); err != nil {
		return Progress{}, err
	}
	tables := chooseTables(s.layout)
	for _, fk := range tables.leadingOut() {
		zerolog.Ctx(ctx).Warn().Msgf("%s refers to %s, which is not dumped; the database that loads the dump needs those rows", fk.Child, fk.Parent)
	}
	sequences, err := readSequences(ctx, c, s, tables)
	if err != nil {
		return Progress{}, err
	}

	gate := pace.New(pace.Limits{Workers: 1, Rate: r.Rate})
	go func() {
		probe := pace.Probe{Server: s.shard.Name, Gate: gate}
		for ok := true; ok; ok = retry.Sleep(ctx, probeInterval) == nil {
			_ = probe.Sample(ctx, s.shard.DB) // the dump itself meets any fault of the server
		}
	}()
	out := newOutput(ctx, w, gate, s.shard.Name, r.Observe)
	script := newScript(out)
	script.begin(r.Bucket, s, tables)
	if err := writeShared(ctx, s, tables, script); err != nil {
		return out.progress, err
	}
	for _, t := range tables.own {
		rows := script.ownRows(t)
		if err := s.copyTable(ctx, t, rows); err != nil {
			return out.progress, err
		}
		rows.end()
	}
	s.close()
	err = script.commit(sequences)
	return out.progress, err
}

// checkRules refuses where the configuration does not say whose some rows are, as a move does. The dump could lack the bucket's, or have another's.
func checkRules(ctx context.Context, s *snapshot) error {
	if problems := s.layout.RowProblems(); len(problems) > 0 {
		return problems[0]
	}
	cause, _, err := preflight.Unclassified(ctx, s.shard, s.layout)
	if err != nil {
		return err
	}
	if cause != nil {
		return cannotTell(cause)
	}
	causes, err := preflight.UnlistedTypes(ctx, s.shard, s.layout)
	if len(causes) > 0 {
		return cannotTell(causes[0])
	}
	return err
}

func cannotTell(cause *refusal.Refusal) error {
	return refusal.New(refusal.Refused, "the dump could lack some of the bucket's rows: %s", cause.Problem).Then("%s", cause.Remedy)
}

// sequence is the state of one, with a column that it fills, if any. The database that loads the dump may have another name for that column's.
type sequence struct {
	schema.Sequence
	table, column string
}

// readSequences comes after the snapshot is taken, so no row of the dump has a later value.
func readSequences(ctx context.Context, c *cluster.Cluster, s *snapshot, tables tables) (all []sequence, err error) {
	uses := map[schema.Name]schema.SequenceUse{}
	names := map[string][]schema.Name{} // by shard
	add := func(shard string, use schema.SequenceUse) {
		if _, known := uses[use.Name]; !known {
			uses[use.Name], names[shard] = use, append(names[shard], use.Name)
		}
	}
	for _, t := range tables.shared {
		for _, column := range t.Columns {
			for _, name := range column.Sequences {
				if t.Role == schema.Home { // a subscription brings the rows, and leaves the sequence as it was
					add(t.Home, schema.SequenceUse{Name: name, Table: t.ID(), Column: column.Name})
				}
			}
		}
	}
	for _, use := range s.layout.SequenceUses() {
		add(s.shard.Name, use)
	}
	for _, name := range s.layout.OwnSequences() {
		add(s.shard.Name, schema.SequenceUse{Name: name})
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		shard, err := c.Shard(ctx, name)
		if err != nil {
			return nil, err
		}
		states, err := schema.ReadSequences(ctx, shard.DB, names[name])
		if err != nil {
			return nil, fmt.Errorf("reading the sequences of %s: %w", name, pg.Unreachable(name, err))
		}
		for _, state := range slices.DeleteFunc(states, schema.Sequence.Unused) {
			all = append(all, sequence{state, uses[state.Name].Table, uses[state.Name].Column})
		}
	}
	return all, nil
}
