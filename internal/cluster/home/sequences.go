package home

import (
	"context"
	"fmt"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// nextval is called at most this often for one sequence that is in use. Beyond that, setval is far ahead of any writer.
const maxDraws = 100_000

// passValues advances the sequences of a table on its home past the values that another shard has in their columns.
// A home that has lost rows would otherwise give their ids, to which tenants' rows may refer, to new ones.
func passValues(ctx context.Context, home, other pg.Querier, t *schema.Table) error {
	for _, c := range t.Stored {
		if len(c.Sequences) != 1 || !c.Integer() {
			continue
		}
		var lowest, highest *int64
		if err := other.QueryRow(ctx, fmt.Sprintf(`SELECT min(%[1]s)::bigint, max(%[1]s)::bigint FROM %[2]s`, pg.Ident(c.Name), t.From())).Scan(&lowest, &highest); err != nil {
			return err
		}
		if lowest != nil {
			if err := advance(ctx, home, c.Sequences[0], *lowest, *highest); err != nil {
				return err
			}
		}
	}
	return nil
}

// passSequences advances the sequences of a table on its new home past all that another shard's have issued.
func passSequences(ctx context.Context, home, other pg.Querier, ours, theirs *schema.Table) error {
	for _, c := range ours.Stored {
		twin := theirs.Column(c.Name)
		if twin == nil {
			continue
		}
		issued, err := schema.ReadSequences(ctx, other, twin.Sequences[:min(len(twin.Sequences), len(c.Sequences))])
		if err != nil {
			return err
		}
		for i, s := range issued {
			if s.Called {
				err = advance(ctx, home, c.Sequences[i], s.Last, s.Last)
			} else if s.Last != s.Min && s.Last != s.Max { // it was restarted, above what had been issued
				err = advance(ctx, home, c.Sequences[i], s.Last-s.Step, s.Last-s.Step)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// advance moves a sequence past a range of values. It keeps its step and remainder, never goes back, and ignores values beyond its bounds.
func advance(ctx context.Context, db pg.Querier, sequence schema.Name, lowest, highest int64) error {
	_, err := db.Exec(ctx, fmt.Sprintf(`
		SELECT CASE WHEN draws <= $4 THEN (SELECT max(n) FROM (SELECT nextval(seqrelid) AS n FROM generate_series(1, draws)) drawn)
		            ELSE setval(seqrelid, (issued + draws * seqincrement)::bigint) END
		  FROM %s JOIN pg_sequence ON seqrelid = $1::text::regclass,
		       LATERAL (SELECT last_value::numeric - CASE WHEN is_called THEN 0 ELSE seqincrement END AS issued,
		                       CASE WHEN seqincrement > 0 THEN $3::bigint ELSE $2::bigint END AS goal) ends,
		       LATERAL (SELECT ceil((goal - issued) / seqincrement) AS draws) distance
		 WHERE draws > 0 AND NOT seqcycle AND issued + draws * seqincrement BETWEEN seqmin AND seqmax`, sequence.SQL()),
		sequence.SQL(), lowest, highest, maxDraws)
	if err != nil {
		return fmt.Errorf("advancing sequence %s: %w", sequence, err)
	}
	return nil
}
