package schema

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema/ddl"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

var (
	//go:embed tables.sql
	tablesQuery string
	//go:embed definitions.sql
	definitionsQuery string
	//go:embed sequences.sql
	sequencesQuery string
)

// Layout is one database's tables, classified by the configuration.
type Layout struct {
	Moving   []*Table // a table comes before those that follow it
	Shared   []*Table
	Homed    []*Table
	Kind     keyspace.Kind
	Fit      keyspace.Fit
	Problems []*refusal.Refusal // each stands in the way of a move from here
	// Fingerprint is what AskFingerprint answered at the moment of discovery.
	Fingerprint string
	// SourceOnly lists the partitions that would move, and that the target lacks. Each matters only once it has the bucket's rows.
	SourceOnly []*Table
	// Sequences fill columns of moving and shared tables, or may. Pair finds them.
	Sequences []SequencePair

	tables           []*Table // without the partitions that their root stands for
	byID             map[string]*Table
	names            nameIndex
	current          *Table             // the one that a problem is about, if any
	problemTables    []*Table           // one for each problem
	streamProblems   []*refusal.Refusal // those that do not keep rows from being read under a snapshot
	lostFollower     []*Table           // parents that a broken follows rule names
	watched, ignored []uint32
	unowned          []unownedSequence
	extensions       extensions

	// whole.go explains these.
	rules         config.Tables
	buckets       []string
	relations     string
	outside       []string // the schemas that are no buckets
	allSequences  []sequenceOwner
	createsTables bool
}

// Discover reads the tables of a database. Where buckets are whole tables, only those of the buckets that it is given move.
func Discover(ctx context.Context, db pg.Session, rules config.Tables, buckets ...string) (*Layout, error) {
	l := &Layout{byID: map[string]*Table{}, rules: rules, buckets: buckets, relations: relations(rules, buckets)}
	// One snapshot, or DDL between the two reads would be in the fingerprint and not in the layout.
	err := pg.InSnapshot(ctx, db, func(tx *pipeline.Tx) error {
		var all []*Table
		tx.Add(`SET LOCAL search_path = pg_catalog`)
		chosen, err := l.chooseTables(ctx, tx)
		if err != nil {
			return err
		}
		tx.Add(strings.Replace(tablesQuery, "{chosen}", chosen, 1)).Scan(func(row pipeline.Row) error {
			all = append(all, &Table{})
			return json.Unmarshal(row[0], all[len(all)-1])
		})
		l.askUnowned(&tx.Pipeline)
		l.extensions.ask(&tx.Pipeline)
		if err := tx.Flush(ctx); err != nil {
			return err
		}
		if err := l.extensions.findHypertables(ctx, tx, all); err != nil {
			return err
		}
		l.link(all)
		internal, undo := l.takeInternal(), l.inheritIdentities()
		l.classify(rules)
		undo()
		l.refuseHypertables()
		l.tables = append(l.tables, internal...)
		l.watch()
		l.AskFingerprint(&tx.Pipeline, &l.Fingerprint)
		return nil
	})
	return l, err
}

// watch notes the OIDs of the tables that have a rule.
func (l *Layout) watch() {
	for _, t := range l.tables {
		if oids := OIDs(WithPartitions(t)); t.Role == Ignored {
			l.ignored = append(l.ignored, oids...)
		} else if t.Role != Unrelated {
			l.watched = append(l.watched, oids...)
		}
	}
}

// AskFingerprint queues the question for a text that changes when a table that matters is created, dropped, altered, truncated or rewritten.
func (l *Layout) AskFingerprint(f *pipeline.Pipeline, fingerprint *string) {
	if l.WholeTables() {
		ddl.AskFingerprint(f, l.watchedDefinitions(), fingerprint)
		return
	}
	f.Add(definitionsQuery, pipeline.Text(pg.OIDArray(l.watched)), pipeline.Text(pg.OIDArray(l.ignored)), pipeline.Texts(seq.Map(l.rules.BucketColumns, strings.ToLower))).
		Each(func(row pipeline.Row) { *fingerprint = string(row[0]) })
}

// Table finds a table or a partition by its ID, or returns nil.
func (l *Layout) Table(id string) *Table { return l.byID[id] }

// Families lists the moving tables as the application knows them.
func (l *Layout) Families() (families []*Table) {
	for _, t := range l.Moving {
		families = seq.AppendNew(families, t.Family)
	}
	return families
}

// By is the configuration's bucket_by.
func (l *Layout) By() keyspace.By { return l.rules.By }

// Empty reports whether the database has no table at all.
func (l *Layout) Empty() bool { return len(l.tables) == 0 }

// problem is a refusal that the layout has recorded already, and that still needs its remedy. It is no error, so callers may drop it.
type problem struct{ noted *refusal.Refusal }

func (p problem) Then(format string, args ...any) { p.noted.Remedy = fmt.Sprintf(format, args...) }

func (l *Layout) refuse(format string, args ...any) problem {
	r := refusal.New(refusal.Refused, format, args...)
	l.Blame(l.current, r)
	return problem{r}
}

// Tables lists every table, without the partitions that their root stands for.
func (l *Layout) Tables() []*Table { return slices.Clone(l.tables) }

// Unclassified lists the tables that have neither the bucket column nor a rule. Their partitions are not listed.
func (l *Layout) Unclassified() []*Table {
	return seq.Filter(l.tables, func(t *Table) bool { return t.Role == Unrelated && !t.IsPartition })
}

// AskUnclassified queues the question which tables have pages, and had no rule or did not exist when the layout was read. It reads no rows.
func (l *Layout) AskUnclassified(f *pipeline.Pipeline, each func(oid uint32)) {
	f.Add(`
		WITH unclassified AS MATERIALIZED (
		  SELECT c.oid FROM pg_class c
		   WHERE c.oid >= 16384 AND c.relkind = 'r' AND c.relpersistence <> 't' AND c.relnamespace <> 'bucketshift'::regnamespace
		     AND `+l.relations+` AND c.oid NOT IN (SELECT unnest($1::oid[] || $2::oid[]))
		     AND NOT (c.relispartition AND pg_partition_root(c.oid)::oid = ANY ($2::oid[]))
		     AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e'))
		SELECT oid FROM unclassified WHERE pg_relation_size(oid) > 0`, pipeline.Text(pg.OIDArray(l.watched)), pipeline.Text(pg.OIDArray(l.ignored))).
		Each(func(row pipeline.Row) { each(uint32(row.Int(0))) })
}
