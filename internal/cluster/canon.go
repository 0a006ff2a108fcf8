package cluster

import (
	"context"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Canon returns the one spelling of a bucket, as the guard knows it.
func (c *Cluster) Canon(ctx context.Context, written string) (bucket string, err error) {
	if invalidName(written) {
		return "", refusal.New(refusal.Usage, "that is not a valid bucket name").Then("give UTF-8 text of at most %d bytes", maxBucketBytes)
	}
	if c.Space.Intervals() {
		return c.canonInterval(ctx, written)
	}
	err = c.Catalog.DB.QueryRow(ctx, `SELECT bucketshift.canon($1)`, written).Scan(&bucket)
	if strings.HasPrefix(pg.Code(err), "22") {
		return "", refusal.New(refusal.Usage, "unknown bucket %s: it is not a value of the bucket column's type, %s", refusal.Arg(written), c.Space.Kind).
			Then("bucketshift status lists the buckets")
	}
	return bucket, c.Catalog.Explain(err)
}

// CanonAll is Canon for many names. If a name cannot be a bucket, it returns that name's index with the refusal.
func (c *Cluster) CanonAll(ctx context.Context, written []string) (buckets []string, bad int, err error) {
	if c.Space.Intervals() {
		buckets = make([]string, len(written))
		for i := range written {
			if buckets[i], err = c.Canon(ctx, written[i]); err != nil {
				return nil, i, err
			}
		}
		return buckets, 0, nil
	}
	if !slices.ContainsFunc(written, invalidName) {
		if buckets, err = pg.Column[string](ctx, c.Catalog.DB, `SELECT bucketshift.canon(b) FROM unnest($1::text[]) WITH ORDINALITY w(b, n) ORDER BY n`, written); !strings.HasPrefix(pg.Code(err), "22") {
			return buckets, 0, c.Catalog.Explain(err)
		}
	}
	if len(written) == 1 {
		_, err := c.Canon(ctx, written[0])
		return nil, 0, err
	}
	half := len(written) / 2
	if _, bad, err := c.CanonAll(ctx, written[:half]); err != nil {
		return nil, bad, err
	}
	_, bad, err = c.CanonAll(ctx, written[half:])
	return nil, half + bad, err
}

func invalidName(written string) bool {
	return len(written) > maxBucketBytes || !utf8.ValidString(written) || strings.ContainsRune(written, 0)
}
