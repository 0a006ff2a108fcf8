// Package survey reads both shards' tables at one moment, and says which of them a move can carry.
// DDL sends nothing down a stream, so a survey is held against the shards again and again.
package survey

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/engine/tablesync"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/schema/ddl"
	"github.com/bucketshift/bucketshift/verify"
)

// Rules is what decides which tables move, beside their definitions.
type Rules struct {
	Tables    config.Tables
	unfit     map[string]unfit // by a table's ID
	spellings *ddl.Memory
}

// NewRules is for a driver, whose attempts hand them on.
func NewRules(tables config.Tables) Rules { return Rules{Tables: tables, spellings: new(ddl.Memory)} }

// unfit is a table with a row for which the target, as it was then, has no partition.
type unfit struct {
	partitions []uint32
	detail     string
}

// NoteUnfit suspends a table until its partitions on the target have changed, and reports whether that is news. t may be nil.
func (r *Rules) NoteUnfit(t *schema.Table, err error) bool {
	if t == nil || t.OnTarget == nil || r.unfitFor(t) != "" {
		return false
	}
	if r.unfit == nil {
		r.unfit = map[string]unfit{}
	}
	cause, _ := errors.AsType[*pgconn.PgError](err)
	r.unfit[t.ID()] = unfit{schema.LeafOIDs(t.OnTarget), cmp.Or(strings.TrimSuffix(cause.Detail, "."), cause.Message)}
	return true
}

func (r Rules) unfitFor(t *schema.Table) (detail string) {
	if found := r.unfit[t.ID()]; slices.Equal(found.partitions, schema.LeafOIDs(t.OnTarget)) {
		return found.detail
	}
	return ""
}

// Reread returns the rules as the file has them now, and whether they differ. They may be the remedy for a table's
// problem, and with the old ones the cutover would leave behind a table that now moves. A file that is being edited is read again soon.
func (r Rules) Reread(path string) (Rules, bool) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return r, false // a pipe cannot be read twice
	}
	cfg, err := config.Load(path)
	if err != nil || cfg.Tables.By != r.Tables.By || reflect.DeepEqual(cfg.Tables, r.Tables) {
		return r, false
	}
	r.Tables = cfg.Tables
	return r, true
}

// Survey does not change once its publications are set.
type Survey struct {
	Layout  *schema.Layout  // the source's, paired with the target's, and without the tables that are suspended
	Theirs  *schema.Layout  // the target's own
	Watched []*schema.Table // those whose changes on the target are read
	Rules   Rules
	// Provable is false if a table refers to one that has been suspended.
	Provable bool
	// Definitions is for buckets that are whole tables. Impossible says that one of the layout's problems keeps them from being made.
	Definitions Definitions
	Impossible  bool
	// Unidentified lists the tables that must get a replica identity before they are published, on the source and on the target.
	Unidentified [2][]*schema.Table
	// Published is the publications' fingerprints, on the source and on the target.
	Published [2]string

	faults   []schema.SequenceFault // for each pair of sequences
	occupied []bool                 // for each partition that the target lacks
}

// Discover reads and pairs both sides' tables.
func Discover(ctx context.Context, sides verify.Sides, rules config.Tables, buckets []string, source, target string) (ours, theirs *schema.Layout, err error) {
	err = pipeline.Both(
		func() (err error) { ours, err = schema.Discover(ctx, sides.Source, rules, buckets...); return err },
		func() (err error) { theirs, err = schema.Discover(ctx, sides.Target, rules, buckets...); return err })
	if err == nil {
		ours.Pair(theirs, source, target)
	}
	return ours, theirs, err
}

// Take suspends the tables that cannot move as they are. watched says that their changes on the target must be readable too.
func Take(ctx context.Context, p attempt.Pair, rules Rules, watched bool) (*Survey, error) {
	source, target := p.Source.Name, p.Target.Name
	layout, theirs, err := Discover(ctx, p.Bulk(), rules.Tables, p.Scope.Buckets(), source, target)
	if err != nil {
		return nil, err
	}
	s := &Survey{Layout: layout, Theirs: theirs, Rules: rules}
	if s.occupied, err = copier.Occupied(ctx, p.Source.Bulk, p.Scope, schema.Whole(layout.SourceOnly)); err != nil {
		return nil, err
	}
	for i, t := range layout.SourceOnly {
		if s.occupied[i] {
			layout.Blame(t, schema.Missing(t, source, target))
		}
	}
	for _, t := range slices.Concat(layout.Moving, layout.Shared) {
		if layout.HasProblem(t) || t.OnTarget == nil {
			continue
		}
		if detail := rules.unfitFor(t); detail != "" {
			layout.Blame(t, refusal.New(refusal.Refused, "%s lacks a partition on %s (%s)", t, target, detail).Then("create it there"))
		} else if r := t.Unwatchable(target); watched && r != nil && t.Role == schema.Moving {
			layout.Blame(t, r)
		}
	}
	if layout.WholeTables() {
		if err := s.readDefinitions(ctx, p); err != nil {
			return nil, err
		}
	}
	s.findUnidentified()
	var reads verify.Pipelines
	sequences := layout.AskSequences(&reads.Source, &reads.Target)
	if err := reads.To(ctx, p.Bulk()); err != nil {
		return nil, err
	}
	s.faults = schema.SequenceFaults(sequences)
	for _, pair := range sequences {
		if r := pair.Problem(source, target, schema.InterleavedFor(sequences)); r != nil {
			layout.Blame(layout.Table(pair.Table), r)
		}
	}
	s.Provable = layout.Suspend()
	s.Watched = layout.Watched(theirs)
	return s, nil
}

// TargetPublished reports whether the target's changes are.
func (s *Survey) TargetPublished() bool {
	return s.Published[1] != (decoder.Publication{}).Fingerprint()
}

// Obstacle says in one line what keeps the move from being cut over, or returns "".
func (s *Survey) Obstacle() string {
	switch {
	case s.Impossible:
		return SchemaChange(s.Definitions.obstacle)
	case len(s.Layout.Problems) > 0:
		return SchemaChange(s.Layout.Problems[0])
	case !s.Definitions.Undone.Empty():
		return "the target to get " + refusal.Printable(s.Definitions.Undone.First()) + " as the source has it"
	}
	return ""
}

// SchemaChange words a difference between the shards as the cause of a wait.
func SchemaChange(r *refusal.Refusal) string {
	return strings.Join(strings.Fields("a change of the schema: "+r.Problem+" (remedy: "+r.Remedy+")"), " ")
}

// Ask queues the question whether the survey still holds. The function that it returns answers it, once the pipelines are back.
// The sequences have been read by then too.
func (s *Survey) Ask(p attempt.Pair, reads *verify.Pipelines) (holds func() bool, sequences []schema.SequenceState) {
	var tables, published [2]string
	occupied := make([]bool, len(s.occupied))
	s.Layout.AskFingerprint(&reads.Source, &tables[0])
	s.Theirs.AskFingerprint(&reads.Target, &tables[1])
	askPublished(p, reads, &published)
	for i, r := range schema.Whole(s.Layout.SourceOnly) {
		reads.Source.Add(p.Scope.Any(r)).Each(func(row pipeline.Row) { occupied[i] = row.Bool(0) })
	}
	sequences = s.Layout.AskSequences(&reads.Source, &reads.Target)
	return func() bool {
		return tables == [2]string{s.Layout.Fingerprint, s.Theirs.Fingerprint} && published == s.Published &&
			slices.Equal(occupied, s.occupied) && slices.Equal(schema.SequenceFaults(sequences), s.faults)
	}, sequences
}

func askPublished(p attempt.Pair, reads *verify.Pipelines, published *[2]string) {
	p.Source.Slot.AskPublished(&reads.Source, &published[0])
	p.Target.Slot.AskPublished(&reads.Target, &published[1])
}

// Again takes a new survey, and reports whether it asks the same of the move, as it does after DDL on other tables.
func (s *Survey) Again(ctx context.Context, p attempt.Pair) (now *Survey, sameWork bool, err error) {
	rules, _ := s.Rules.Reread(p.Config.Path)
	if now, err = Take(ctx, p, rules, s.TargetPublished()); err != nil {
		return nil, false, err
	}
	var reads verify.Pipelines
	askPublished(p, &reads, &now.Published)
	if err := reads.To(ctx, p.Bulk()); err != nil {
		return nil, false, err
	}
	return now, s.Provable == now.Provable && !now.NeedsIdentities() && s.Published == now.Published && slices.Equal(s.Layout.Sequences, now.Layout.Sequences) &&
		maps.EqualFunc(s.definitions(), now.definitions(), tablesync.Definition.Equal) && slices.Equal(s.watchedLeaves(), now.watchedLeaves()), nil
}

func (s *Survey) watchedLeaves() []uint32 {
	return slices.Sorted(maps.Keys(decoder.Target.Follow(s.Watched, decoder.Always)))
}

func (s *Survey) definitions() map[string]tablesync.Definition {
	unpublished := func(uint32) uint32 { return 0 }
	all := map[string]tablesync.Definition{}
	for _, t := range slices.Concat(s.Layout.Moving, s.Layout.Shared) {
		if t.OnTarget != nil && !s.Layout.HasProblem(t) {
			all[t.ID()] = tablesync.Define(t, unpublished, unpublished)
		}
	}
	return all
}
