package schema

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// UniqueKey is a unique index or an exclusion constraint of any kind.
type UniqueKey struct {
	Columns []string `json:"columns"` // those that are in it as they are
	Inputs  []string `json:"inputs"`  // those from which its expressions and generated columns are computed
}

// SequenceUse is a sequence that fills a column of a moving or shared table, or may.
type SequenceUse struct {
	Name Name
	// Table is the ID of a table that it fills, and Column the column. They are empty if no column owns or names the sequence.
	Table, Column string
	// Keyed is set if its values may go into a unique key that lacks the bucket column. No two shards may then issue the same one.
	Keyed bool
	// Buckets is set if it fills a bucket column.
	Buckets bool
	Limit   int64 // the largest value that its columns can hold
}

// SequencePair is what fills a column on each side. After a table was renamed, the names can differ.
type SequencePair struct {
	SequenceUse
	Target Name
	// Own is set if the sequence moves with a bucket that is whole tables. The target's then takes the source's value.
	Own bool
}

// BucketOfSequence names the bucket of a pair that is Own.
func (l *Layout) BucketOfSequence(name Name) string {
	if l.rules.By == keyspace.BySchema {
		return name.Schema
	}
	owner := seq.Find(l.allSequences, func(s sequenceOwner) bool { return s.name == name }).table
	if t := seq.Find(l.tables, func(t *Table) bool { return t.OID == owner && t.WholeIn != "" }); t != nil {
		return t.WholeIn
	}
	return config.AllTables
}

var integerLimits = map[string]int64{"smallint": math.MaxInt16, "integer": math.MaxInt32, "bigint": math.MaxInt64}

// Integer reports whether the column is of one of the integer types.
func (c *Column) Integer() bool { return integerLimits[c.Base] != 0 }

// Limit is the largest integer that the column can hold.
func (c *Column) Limit() int64 { return cmp.Or(integerLimits[c.Base], math.MaxInt64) }

// keyedColumns lists the columns whose values go into a unique key that lacks the bucket column, and that other buckets' rows may be in.
func (t *Table) keyedColumns() (names []string) {
	if t.WholeIn != "" {
		return nil
	}
	for _, part := range WithPartitions(t) {
		for _, key := range part.UniqueKeys {
			if t.Bucket == nil || !slices.Contains(key.Columns, t.Bucket.Name) {
				names = slices.Concat(names, key.Columns, key.Inputs)
			}
		}
	}
	return names
}

// mayBeNumbered reports whether the application could fill a column from a sequence that the column does not name.
func (t *Table) mayBeNumbered(c *Column) bool {
	fits := c.Integer() || slices.Contains([]string{"numeric", "text", "character varying", "character", "citext"}, c.Base)
	return fits && len(c.Sequences) == 0 && !isGenerated(c) && !t.InForeignKey(c.Name)
}

func (t *Table) sequenceUse(c *Column, sequence Name, keyed []string) SequenceUse {
	return SequenceUse{
		Name: sequence, Table: t.ID(), Column: c.Name, Keyed: slices.Contains(keyed, c.Name), Buckets: c == t.Bucket, Limit: c.Limit(),
	}
}

// merge adds another column that the sequence fills. Messages name a column that is in a key, if there is one.
func (u *SequenceUse) merge(other SequenceUse) {
	if other.Keyed && !u.Keyed {
		u.Table, u.Column, u.Keyed = other.Table, other.Column, true
	}
	u.Buckets, u.Limit = u.Buckets || other.Buckets, min(u.Limit, other.Limit)
}

// unownedUse is what must be assumed of a sequence that no column owns or names: that it fills any column that has none.
func (l *Layout) unownedUse() SequenceUse {
	use := SequenceUse{Limit: math.MaxInt64}
	for _, t := range slices.Concat(l.Moving, l.Shared) {
		for _, name := range t.keyedColumns() {
			if c := t.Column(name); c != nil && t.mayBeNumbered(c) {
				use.Keyed = true
				if c.Base == "integer" && slices.Equal(t.Key, []*Column{c}) {
					use.Limit = c.Limit()
				}
			}
		}
	}
	return use
}

// SequenceUses lists each sequence that fills columns of moving and shared tables, or may.
func (l *Layout) SequenceUses() (uses []SequenceUse) {
	at := map[Name]int{}
	for _, t := range slices.Concat(l.Moving, l.Shared) {
		keyed := t.keyedColumns()
		for _, c := range t.Columns {
			for _, name := range c.Sequences {
				if i, known := at[name]; known {
					uses[i].merge(t.sequenceUse(c, name, keyed))
				} else {
					at[name], uses = len(uses), append(uses, t.sequenceUse(c, name, keyed))
				}
			}
		}
	}
	unowned := l.unownedUse()
	for _, s := range l.unowned {
		if unowned.Name = s.name; s.grant == "" {
			uses = append(uses, unowned)
		}
	}
	return uses
}

// SequenceNames lists the names of SequenceUses.
func (l *Layout) SequenceNames() []Name {
	return seq.Map(l.SequenceUses(), func(use SequenceUse) Name { return use.Name })
}

// unownedSequence is one that no column owns or names.
type unownedSequence struct {
	name  Name
	grant string // what the role needs before it may read and advance it
}

func (l *Layout) askUnowned(f *pipeline.Pipeline) {
	f.Add(strings.Replace(sequencesQuery, "{chosen}", l.relations, 1)).Each(func(row pipeline.Row) {
		l.unowned = append(l.unowned, unownedSequence{Name{Schema: string(row[0]), Object: string(row[1])}, string(row[2])})
	})
}

func (l *Layout) pairSequences(t, theirs *Table) {
	keyed := slices.Concat(t.keyedColumns(), theirs.keyedColumns())
	for _, c := range t.Columns {
		others := theirs.Column(c.Name).Sequences
		for _, source := range c.Sequences {
			for _, target := range others {
				// Of several in one default, each goes with its namesake.
				if target != source && slices.Contains(others, source) && slices.Contains(c.Sequences, target) {
					continue
				}
				use := t.sequenceUse(c, source, keyed)
				if i := slices.IndexFunc(l.Sequences, func(p SequencePair) bool { return p.Name == source && p.Target == target }); i >= 0 {
					l.Sequences[i].merge(use)
				} else {
					l.Sequences = append(l.Sequences, SequencePair{SequenceUse: use, Target: target})
				}
			}
		}
	}
}

// pairUnowned pairs by name the sequences that no column owns or names.
func (l *Layout) pairUnowned(target *Layout, sourceName, targetName string) {
	grants := map[Name]string{}
	for _, s := range target.unowned {
		grants[s.name] = s.grant
	}
	use := l.unownedUse()
	use.merge(target.unownedUse())
	for _, s := range l.unowned {
		theirGrant, both := grants[s.name]
		if !both {
			continue
		}
		for _, side := range [][2]string{{sourceName, s.grant}, {targetName, theirGrant}} {
			if shard, grant := side[0], side[1]; grant != "" {
				l.refuse("the role may not advance sequence %s on %s, and a moving table may draw on it", s.name, shard).Then("on %s: %s", shard, grant)
			}
		}
		if use.Name = s.name; s.grant == "" && theirGrant == "" {
			l.Sequences = append(l.Sequences, SequencePair{SequenceUse: use, Target: s.name})
		}
	}
}
