package home

import (
	"context"
	"time"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/retry"
)

// Watermark is a point in the commits of one home. A shard whose copy is right, and that has the watermark, has all that the home committed before.
type Watermark struct {
	Home    string
	n       int64
	history string
}

// NewWatermark commits a watermark. Its number is at least the clock's, so that a home which was restored does not reuse a number.
func NewWatermark(ctx context.Context, db pg.Querier, home string) (Watermark, error) {
	m := Watermark{Home: home}
	err := db.QueryRow(ctx, `
		INSERT INTO bucketshift.home_mark AS m VALUES ($1, extract(epoch FROM clock_timestamp()) * 1e6)
		ON CONFLICT (home) DO UPDATE SET mark = greatest(m.mark + 1, excluded.mark) RETURNING mark, `+HistorySQL, home).Scan(&m.n, &m.history)
	return m, err
}

// Await reports whether a shard has passed the watermark before the deadline.
// A shard that is still copying a table has not, and neither has a shard whose copy may have missed changes.
func (m Watermark) Await(ctx context.Context, db pg.Querier, cluster, shard string, deadline time.Time) (bool, error) {
	return m.await(ctx, db, subscriptionName(cluster, m.Home, shard), deadline, true)
}

func (m Watermark) await(ctx context.Context, db pg.Querier, subscription string, deadline time.Time, needsProof bool) (bool, error) {
	var arrived, proven bool
	_, err := retry.Poll(ctx, deadline, 200*time.Microsecond, 20*time.Millisecond, func() (bool, error) {
		err := db.QueryRow(ctx, `
			SELECT EXISTS (SELECT FROM bucketshift.home_mark WHERE home = $1 AND mark >= $2) AND NOT EXISTS (
			         SELECT FROM pg_subscription s JOIN pg_subscription_rel ON srsubid = s.oid WHERE subname = $3::text AND srsubstate <> 'r'),
			       EXISTS (SELECT FROM bucketshift.home_copy WHERE home = $1 AND home_history = $4 AND own_history = `+HistorySQL+`)`,
			m.Home, m.n, subscription, m.history).Scan(&arrived, &proven)
		return arrived || needsProof && !proven, err
	})
	return err == nil && arrived && (proven || !needsProof), err
}
