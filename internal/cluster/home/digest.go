package home

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// leaf is a published table. Its rows fall into 65,536 bins by the hash of their key, which bounds a comparison's memory.
type leaf struct {
	*schema.Table          // as the home has it
	key           []string // the columns by which the subscription finds a row
}

func newLeaf(t *schema.Table) leaf {
	l := leaf{t, schema.Names(t.Stored)}
	if i := slices.IndexFunc(t.Indexes, func(i schema.Index) bool { return i.Identity || i.Primary && t.Identity != "i" }); i >= 0 {
		l.key = t.Indexes[i].Columns
	}
	return l
}

func (l leaf) columns() []string { return schema.Names(l.Stored) }

func columnList(prefix string, columns []string) string {
	return pg.List(columns, ", ", func(_ int, name string) string { return prefix + pg.Ident(name) })
}

// hashOf is a hash of some columns of the row t, which is the same on every version and in every encoding.
func hashOf(columns []string) string {
	return fmt.Sprintf("sha256(convert_to(ROW(%s)::text, pg_client_encoding()))", columnList("t.", columns))
}

// numberOf is the first 64 bits of hashOf.
func numberOf(columns []string) string {
	return fmt.Sprintf("('x' || encode(substr(%s, 1, 8), 'hex'))::bit(64)::bigint", hashOf(columns))
}

func (l leaf) bin() string { return "(" + numberOf(l.key) + " & 65535)" }

// bins names some bins, and with nil all.
type bins []int64

// holds is true of the rows t that are in the bins.
func (b bins) holds(l leaf) string {
	if b == nil {
		return "true"
	}
	return fmt.Sprintf("%s = ANY ('{%s}'::bigint[])", l.bin(), pg.List(b, ",", func(_ int, n int64) string { return fmt.Sprint(n) }))
}

// digests has the count and the sum of the hashes of the rows in each bin that is not empty.
func (l leaf) digests(ctx context.Context, q pg.Querier, among bins) (map[int64]string, error) {
	rows, _ := q.Query(ctx, fmt.Sprintf(`SELECT %s, count(*) || ' ' || sum(%s) FROM %s t WHERE %s GROUP BY 1`,
		l.bin(), numberOf(l.columns()), l.From(), among.holds(l)), pgx.QueryExecModeExec)
	found := map[int64]string{}
	var bin int64
	var digest string
	_, err := pgx.ForEachRow(rows, []any{&bin, &digest}, func() error {
		found[bin] = digest
		return nil
	})
	return found, err
}

// differing returns the bins whose digests differ. It reads both shards at once. Its result is never nil, which would mean all.
func (l leaf) differing(ctx context.Context, a, b pg.Querier, among bins) (bins, error) {
	var ours, theirs map[int64]string
	err := pipeline.Both(
		func() (err error) { ours, err = l.digests(ctx, a, among); return err },
		func() (err error) { theirs, err = l.digests(ctx, b, among); return err })
	if err != nil {
		return nil, fmt.Errorf("comparing %s: %w", l, err)
	}
	differ := bins{}
	for bin, digest := range ours {
		if theirs[bin] != digest {
			differ = append(differ, bin)
		}
	}
	for bin := range theirs {
		if ours[bin] == "" {
			differ = append(differ, bin)
		}
	}
	return differ, nil
}
