package applier

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/schema"
)

// setval would move a sequence back if the target's own writers passed the value in the meantime.
// So it only closes a gap too wide for that, and nextval, which cannot go back, takes the last steps.
const stepsByNextval = 1000

// AdvanceSequences moves each of the target's sequences past what the source's has issued.
func (a *Applier) AdvanceSequences(ctx context.Context) error {
	ours, theirs, err := a.Layout.ReadPairs(ctx, a.Source, a.Target)
	if err != nil {
		return fmt.Errorf("reading sequences: %w", err)
	}
	var batch pgx.Batch
	for i, s := range theirs {
		skip, last := s.Past(ours[i])
		switch {
		case skip > stepsByNextval:
			batch.Queue(advanceFar(s), s.Name.SQL(), last)
		case skip > 0:
			batch.Queue(`SELECT count(nextval($1::text::regclass)) FROM generate_series(1, $2::int)`, s.Name.SQL(), skip)
		}
	}
	if batch.Len() == 0 {
		return nil
	}
	return pgx.BeginTxFunc(ctx, a.Target, a.Begin, func(tx pgx.Tx) error { return tx.SendBatch(ctx, &batch).Close() })
}

// advanceFar looks at the sequence again in the statement that sets it.
func advanceFar(s schema.Sequence) string {
	return fmt.Sprintf(`
		SELECT CASE WHEN gap > %d THEN setval($1::text::regclass, $2::bigint)
		            ELSE (SELECT count(nextval($1::text::regclass)) FROM generate_series(0, gap::int)) END
		  FROM (SELECT greatest(-1, div($2::bigint::numeric - last_value, %d)) AS gap FROM %s) s`,
		stepsByNextval/2, s.Step, s.Name.SQL())
}
