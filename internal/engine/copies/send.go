package copies

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/internal/cluster/standby"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/engine/shared"
	"github.com/bucketshift/bucketshift/internal/engine/survey"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy"
	"github.com/bucketshift/bucketshift/verify"
)

// Sending is the way of rows that had stayed, from the shard that has them to their buckets' owner.
type Sending struct {
	Stayed
	Rules    config.Tables
	From, To string
	Owner    *pgxpool.Pool // with pg.Use.Writes
}

// Send inserts the rows of which the owner has no equal, with the shared rows that they need. It is one transaction, which passes the
// buckets' guards as the application's would. It overwrites no row of a bucket, and refuses rows that would break a constraint.
func (s Sending) Send(ctx context.Context) error {
	sides := verify.Sides{Source: s.DB, Target: s.Owner}
	layout, _, err := survey.Discover(ctx, sides, s.Rules, s.Scope.Buckets(), s.From, s.To)
	if err != nil {
		return err
	}
	if len(layout.Problems) > 0 {
		return layout.Problems[0]
	}
	var reads verify.Pipelines
	sequences := layout.AskSequences(&reads.Source, &reads.Target)
	if err := reads.To(ctx, sides); err != nil {
		return err
	}
	for _, pair := range sequences {
		if r := pair.Problem(s.From, s.To, schema.InterleavedFor(sequences)); r != nil {
			return r
		}
	}
	suspects := slices.Clone(s.Suspects)
	for i := range suspects {
		if suspects[i].Table = layout.Table(suspects[i].Table.ID()); !slices.Contains(layout.Moving, suspects[i].Table) {
			return refusal.New(refusal.Refused, "%s does not move to %s as it is", s.Suspects[i].Table, s.To).Then("bucketshift check says what it lacks")
		}
	}
	keys, err := s.keys(ctx)
	if err != nil {
		return err
	}
	enter := pipeline.Opening{SQL: `SELECT count(bucketshift.enter(key)) FROM unnest($1::text[]) key`, Args: []pipeline.Arg{pipeline.Texts(keys)}}
	err = pipeline.Transact(ctx, s.Owner, enter, func(tx *pipeline.Tx) error {
		for _, some := range suspects {
			if err := s.insert(ctx, tx, some); err != nil {
				return err
			}
		}
		for _, some := range suspects {
			if err := s.complete(ctx, tx, layout, some.Table); err != nil {
				return err
			}
		}
		applier.PassSequences(&tx.Pipeline, sequences)
		return nil
	})
	if _, unwritable := errors.AsType[shared.UnwritableError](err); unwritable || pg.Clash(err) {
		return s.refuse("%v", err)
	}
	return err
}

func (s Sending) refuse(format string, args ...any) *refusal.Refusal {
	return refusal.New(refusal.Refused, "the rows that had stayed on %s cannot be sent to %s: %s", s.From, s.To, fmt.Sprintf(format, args...)).
		Then("change or delete that row on %s, and run the command again", s.From)
}

// keys returns the values that place the rows in their buckets, which is what enter takes.
func (s Sending) keys(ctx context.Context) (keys []string, err error) {
	var reads schema.Reads
	for _, some := range s.Suspects {
		t := some.Table
		reads.Of(t, fmt.Sprintf("SELECT DISTINCT %s FROM %s t WHERE %s AND %s", tenancy.KeyOf(t, "t"), t.From(), s.Scope.Where(t, "t"), some.Where)).
			Each(func(row pipeline.Row) { keys = append(keys, string(row[0])) })
	}
	err = reads.To(ctx, s.DB)
	return seq.Distinct(keys), err
}

func (s Sending) insert(ctx context.Context, tx *pipeline.Tx, some Suspects) error {
	t := some.Table
	pin := pg.Unpin(&tx.Pipeline)
	if _, err := copier.Stage(ctx, s.DB, tx, copier.Rows{Table: t, Where: s.Scope.Where(t, "t") + " AND " + some.Where}); err != nil {
		return err
	}
	pin()
	fill := strings.NewReplacer("{staged}", copier.Staged, "{hash}", schema.HashOfText.Of(t.Stored, "t"), "{table}", t.Name.SQL(), "{from}", t.From(),
		"{scope}", s.Scope.Where(t, "t"), "{columns}", schema.Select("", t.Stored)).Replace
	// A table without a key may have twins, which pair off by number.
	tx.Once(fill(`
		DELETE FROM {staged} WHERE ctid IN (
		  SELECT place
		    FROM (SELECT place, hash, row_number() OVER (PARTITION BY hash) AS n FROM (SELECT t.ctid, {hash} FROM {staged} t) r(place, hash)) ours
		    JOIN (SELECT {hash} AS hash, count(*) AS twins FROM {from} t WHERE {scope} GROUP BY 1) theirs USING (hash)
		   WHERE n <= twins)`))
	defer pg.Unpin(&tx.Pipeline)()
	tx.Once(fill(`INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {staged}`)).About(t)
	tx.Once(fill(`DROP TABLE {staged}`))
	return nil
}

// complete copies the shared rows that a table's new rows refer to, and then checks the foreign keys, which the replica role has skipped.
func (s Sending) complete(ctx context.Context, tx *pipeline.Tx, layout *schema.Layout, t *schema.Table) error {
	const inserted = "t.xmin = pg_current_xact_id()::xid"
	referred, differing := change.Keys{}, change.Keys{}
	for _, fk := range t.References {
		if fk.Shared != nil {
			tx.Once(fmt.Sprintf("SELECT DISTINCT %s FROM %s t WHERE %s AND %s", schema.Select("t", t.Named(fk.Columns)), t.From(), inserted, fk.Refers("t"))).
				Each(func(row pipeline.Row) { referred.Add(fk.Shared, change.RawKey(row)) })
		}
	}
	if err := tx.Flush(ctx); err != nil {
		return err
	}
	rows := shared.New(shared.Config{Peer: s.From, Layout: layout})
	for view, keys := range referred {
		for page := range slices.Chunk(keys, change.KeysPerPage) {
			if err := rows.Copy(ctx, standby.Primary(s.DB), tx, shared.Referred, change.Keys{view: page}, differing); err != nil {
				return err
			}
		}
	}
	for view, keys := range differing {
		return s.refuse("they refer to %s of %s, which is shared, and differs there", refusal.Printable(keys[0].Show(view)), view)
	}
	for _, fk := range t.References {
		if !fk.Valid {
			continue
		}
		tx.Once(fmt.Sprintf("SELECT %s FROM %s t WHERE %s AND %s LIMIT 1", schema.Select("t", t.Named(fk.Columns)), t.From(), inserted, fk.Dangles("t"))).
			Scan(func(row pipeline.Row) error {
				return s.refuse("a row of %s refers to %s of %s, which is not there", t, refusal.Printable(change.RawKey(row).ShowAs(fk.ParentColumns)), fk.Parent)
			})
	}
	return tx.Flush(ctx)
}
