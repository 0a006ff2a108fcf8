package fence

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
)

// Change is one of a source's guards that no writer has to stop for.
type Change struct {
	claim      Claim
	set, where string
}

// Migrate marks guards. Writers that are inside have not seen that, so wait for them before relying on it.
func (c Claim) Migrate() Change {
	return Change{c, fmt.Sprintf("state = 'MIGRATING', move_id = %d", c.Move), fmt.Sprintf("state = 'ACTIVE' AND move_id < %d", c.Move)}
}

// Release returns guards to ACTIVE.
func (c Claim) Release() Change {
	return Change{c, "state = 'ACTIVE'", fmt.Sprintf("state = 'MIGRATING' AND move_id = %d", c.Move)}
}

// Idle changes the guards that nobody has locked, and returns the buckets of the others, and all the guards as they are then.
// It waits for none, since writers at REPEATABLE READ would queue behind those that it has.
func (c Change) Idle(ctx context.Context, source *pgxpool.Pool, buckets []string) (busy []string, now Guards, err error) {
	var f pipeline.Pipeline
	f.Add(`SELECT bucketshift.claimed($1, $2)`, c.claim.args()...)
	f.Add(`SELECT bucketshift.beyond_doubt($1)`, pipeline.Texts(buckets))
	f.Once(fmt.Sprintf(`
		UPDATE bucketshift.guard SET %s
		 WHERE bucket = ANY (ARRAY(SELECT bucket FROM bucketshift.guard WHERE bucket = ANY ($1::text[]) AND %s FOR NO KEY UPDATE SKIP LOCKED))`, c.set, c.where), pipeline.Texts(buckets))
	f.Once(`SELECT bucket FROM bucketshift.guard WHERE bucket = ANY ($1::text[]) AND `+c.where, pipeline.Texts(buckets)).
		Each(func(row pipeline.Row) { busy = append(busy, string(row[0])) })
	now = Ask(&f, buckets)
	err = f.To(ctx, source)
	return busy, now, err
}

// Busy changes one guard that writers at REPEATABLE READ keep locked between them. Waiting
// for the row stalls nobody, since they overtake the wait. If that fails, it takes the fence.
func (c Change) Busy(ctx context.Context, source pg.Querier, bucket string, maxPause time.Duration) error {
	setWhere := c.set + " WHERE " + c.where
	_, err := source.Exec(ctx, c.claim.Standing()+"SET LOCAL lock_timeout = '500ms';"+updateGuard(bucket, setWhere))
	if pg.Code(err) == pg.LockNotAvailable {
		return fenced(ctx, source, c.claim.Standing(), bucket, maxPause, setWhere)
	}
	return err
}

// Import marks the target's guards after the source's, unless this move has done so before. It also withdraws
// every earlier offer, so nothing can be taken over until a try makes its own. No try may have been committed.
// Where guards cover all keys it adds none, since one might overlap others: Cut has made them.
// It fails with an UnimportedError if a guard is in a state from which it cannot be marked.
func (c Claim) Import(ctx context.Context, target *pgxpool.Pool, source []Guard, exhaustive bool) error {
	var f pipeline.Pipeline
	f.Add(`SELECT bucketshift.claimed($1, $2)`, c.args()...)
	f.Add(`DELETE FROM bucketshift.offer WHERE move_id = $1`, pipeline.Int(c.Move))
	wanted := "true"
	if exhaustive {
		wanted = `EXISTS (SELECT FROM bucketshift.guard x WHERE x.bucket = s.bucket COLLATE "C" FOR NO KEY UPDATE)`
	}
	f.Once(`
		INSERT INTO bucketshift.guard AS g
		SELECT bucket, 'IMPORTING', frozen::boolean, epoch::bigint, owner, $1 FROM unnest($2::text[], $3::text[], $4::text[], $5::text[]) s(bucket, frozen, epoch, owner)
		 WHERE `+wanted+`
		ON CONFLICT (bucket) DO UPDATE SET state = 'IMPORTING', frozen = excluded.frozen, epoch = excluded.epoch, owner = excluded.owner, move_id = $1, token = NULL
		WHERE g.state IN ('MOVED', 'IMPORTING') AND g.move_id < $1 AND g.epoch <= excluded.epoch
		   OR g.state = 'IMPORTING' AND g.move_id = $1 AND g.epoch <> excluded.epoch`,
		pipeline.Int(c.Move), columnOf(source, bucketOf), columnOf(source, func(g Guard) string { return strconv.FormatBool(g.Frozen) }),
		columnOf(source, epochOf), columnOf(source, ownerOf))
	others := Ask(&f, Buckets(source))
	if err := f.To(ctx, target); err != nil {
		return err
	}
	if maps.DeleteFunc(others, func(_ string, g Guard) bool { return g.Is(Importing, c.Move) }); len(others) > 0 {
		return UnimportedError(others)
	}
	return nil
}

// UnimportedError has the guards that Import has left as they were.
type UnimportedError Guards

func (e UnimportedError) Error() string {
	return fmt.Sprintf("%d guards could not be set to IMPORTING", len(e))
}

// Abandon leaves the target's guards MOVED without a token, so that nothing can take them over.
func (c Claim) Abandon(ctx context.Context, target *pgxpool.Pool, buckets []string) error {
	var f pipeline.Pipeline
	f.Add(`SELECT bucketshift.claimed($1, $2)`, c.args()...)
	f.Once(`UPDATE bucketshift.guard SET state = 'MOVED' WHERE state = 'IMPORTING' AND move_id = $1 AND bucket = ANY ($2::text[])`,
		pipeline.Int(c.Move), pipeline.Texts(buckets))
	return f.To(ctx, target)
}
