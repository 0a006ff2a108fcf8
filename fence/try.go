package fence

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
)

// Try is one try at a cutover. The source shows its token only if it commits, and then for all the buckets of its wave.
type Try struct {
	Number  int64
	Token   string
	Buckets []string // that it would like to stop
}

// NewTry makes a token.
func NewTry(number int64, buckets []string) Try { return Try{number, rand.Text(), buckets} }

// MaxWave bounds a wave. Each of its buckets adds a little to the pause of them all, and takes a lock.
const MaxWave = 80

// Wave is the buckets that a fence has stopped.
type Wave struct{ Buckets, Frozen []string }

// Offer lets the try's token take a wave over. It belongs in the transaction of the pause's last write, so that
// a target which has lost any of the copy has lost this too. Only a hash is kept: the token is still a secret.
func (c Claim) Offer(tx *pipeline.Tx, try Try, wave Wave) {
	hash := sha256.Sum256([]byte(try.Token))
	tx.Add(`SELECT bucketshift.make_offer($1, $2, $3, decode($4, 'hex'), $5, $6)`,
		append(c.args(), pipeline.Int(try.Number), pipeline.Text(hex.EncodeToString(hash[:])), pipeline.Texts(wave.Buckets), pipeline.Texts(wave.Frozen))...)
}

// Offered lists the buckets for which a move's offer stands.
func (c Claim) Offered(ctx context.Context, target pg.Querier) ([]string, error) {
	return pg.Column[string](ctx, target, `SELECT bucket FROM bucketshift.offer WHERE move_id = $1`, c.Move)
}

// TakeOver makes an importing shard the owner. The token comes from the source's committed guard.
func TakeOver(ctx context.Context, target *pgxpool.Pool, bucket, token string) error {
	var f pipeline.Pipeline
	f.Once(`SELECT bucketshift.accept(ARRAY[$1], $2)`, pipeline.Text(bucket), pipeline.Text(token))
	f.Once(`SELECT bucketshift.owned_at($1)`, pipeline.Text(bucket))
	return f.To(ctx, target)
}

// TakeOverIdle is TakeOver for the buckets of a wave, but for those that a client is taking over just now: waiting for one would hold up the rest.
// No try has the empty token, so with that it only has the server compile and plan.
func TakeOverIdle(ctx context.Context, target *pgxpool.Pool, buckets []string, token string) error {
	var f pipeline.Pipeline
	f.Add(`
		SELECT bucketshift.accept(ARRAY(
		  SELECT bucket FROM bucketshift.guard WHERE bucket = ANY ($1::text[]) AND state = 'IMPORTING' FOR NO KEY UPDATE SKIP LOCKED), $2)`,
		pipeline.Texts(buckets), pipeline.Text(token))
	return f.To(ctx, target)
}
