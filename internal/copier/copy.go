package copier

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/hook"
	"github.com/bucketshift/bucketshift/internal/pace"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// A table that gains this many rows is analyzed, or the comparison and then the application would plan for an empty bucket.
const rowsWorthAnalyzing = 1000

// Copy copies the chunks that have no receipt. Parents go first: the target keeps no row without the one it follows.
func (c *Copier) Copy(ctx context.Context, chunks []Chunk) error {
	for len(chunks) > 0 {
		end := slices.IndexFunc(chunks, func(k Chunk) bool { return k.Table.Depth != chunks[0].Table.Depth })
		if end < 0 {
			end = len(chunks)
		}
		level := chunks[:end]
		chunks = chunks[end:]
		if err := pace.Each(ctx, c.Gate, slices.DeleteFunc(slices.Clone(level), func(k Chunk) bool { return k.Done }), c.copyChunk); err != nil {
			return err
		}
		if err := c.analyze(ctx, level); err != nil {
			return err
		}
	}
	return nil
}

func (c *Copier) analyze(ctx context.Context, chunks []Chunk) error {
	gained := map[*schema.Table]int64{}
	var tables []*schema.Table
	for _, k := range chunks {
		if gained[k.Table] += k.Rows; gained[k.Table] >= rowsWorthAnalyzing && !k.ByDiff && !slices.Contains(tables, k.Table) {
			tables = append(tables, k.Table)
		}
	}
	return pace.Each(ctx, c.Gate, tables, func(ctx context.Context, t *schema.Table) (int64, error) {
		_, err := c.Target.Exec(ctx, "ANALYZE (SKIP_LOCKED) "+t.Name.SQL())
		return 0, err
	})
}

func (c *Copier) copyChunk(ctx context.Context, k Chunk) (int64, error) {
	var err error
	if !k.ByDiff {
		err = pgx.BeginTxFunc(ctx, c.Target, c.Begin, func(tx pgx.Tx) error {
			if err := c.load(ctx, tx, &k); err != nil {
				return err
			}
			hook.At(hook.ChunkLoaded)
			return c.receipt(ctx, tx, k)
		})
	}
	// Chunks have snapshots of their own, so a unique value can pass from a copied row to one in this chunk.
	if k.ByDiff || pg.Clash(err) {
		if k.Copied, err = c.Mend(ctx, k.Range); err == nil {
			err = pgx.BeginTxFunc(ctx, c.Target, c.Begin, func(tx pgx.Tx) error { return c.receipt(ctx, tx, k) })
		}
	}
	if err != nil {
		return 0, fmt.Errorf("copying %s: %w", k.Table, err)
	}
	c.Copied(k)
	hook.At(hook.ChunkCopied)
	return k.Bytes, nil
}

func (c *Copier) receipt(ctx context.Context, tx pgx.Tx, k Chunk) error {
	if err := pg.Flush(ctx, c.Source); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `UPDATE bucketshift.chunk SET done = true, copied = $3, bytes = $4 WHERE move_id = $1 AND n = $2`,
		c.Move, k.N, k.Copied, k.Bytes)
	return err
}

func (c *Copier) load(ctx context.Context, tx pgx.Tx, k *Chunk) error {
	t := k.Table
	if t.Follows == nil {
		return c.pipe(ctx, tx, k, t.Name.SQL())
	}
	// A follower may be newer than the copy of its parent. It is left out here, and comes when the parent does.
	columns := schema.Select("", t.Stored)
	_, err := tx.Exec(ctx, fmt.Sprintf("CREATE TEMPORARY TABLE bucketshift_chunk ON COMMIT DROP AS SELECT %s FROM %s WITH NO DATA", columns, t.From()))
	if err != nil {
		return err
	}
	if err := c.pipe(ctx, tx, k, "pg_temp.bucketshift_chunk"); err != nil {
		return err
	}
	tag, err := tx.Exec(ctx, fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %[2]s FROM pg_temp.bucketshift_chunk t WHERE %s",
		t.Name.SQL(), columns, c.Scope.Filter(t, "t")))
	k.Copied = tag.RowsAffected()
	return err
}

// These types have one binary form on every server and version. Others can hold OIDs, or have none.
var portable = regexp.MustCompile(`^(smallint|integer|bigint|real|double precision|numeric|boolean|text|character( varying)?|bytea|uuid|` +
	`date|time(stamp)? with(out)? time zone|interval|jsonb?|inet|cidr)(\[\])?$`)

func format(t *schema.Table) string {
	if slices.ContainsFunc(t.Stored, func(c *schema.Column) bool { return !portable.MatchString(c.Base) }) {
		return "(FORMAT text)"
	}
	return "(FORMAT binary)"
}

var errTargetStopped = errors.New("the target stopped reading")

func (c *Copier) pipe(ctx context.Context, tx pgx.Tx, k *Chunk, into string) error {
	t := k.Table
	source, err := c.Source.Acquire(ctx)
	if err != nil {
		return err
	}
	defer source.Release()
	reader, writer := io.Pipe()
	counted := &counter{Writer: writer}
	read := make(chan error, 1)
	go func() {
		buffered := bufio.NewWriterSize(counted, 60<<10) // rows come one by one, and each hand-over wakes a goroutine
		_, err := source.Conn().PgConn().CopyTo(ctx, buffered, fmt.Sprintf("COPY (SELECT %s FROM %s t WHERE %s) TO STDOUT %s",
			schema.Select("t", t.Stored), t.From(), c.Scope.InRange(k.Range), format(t)))
		if err == nil {
			err = buffered.Flush()
		}
		writer.CloseWithError(err)
		read <- err
	}()
	tag, err := tx.Conn().PgConn().CopyFrom(ctx, reader, fmt.Sprintf("COPY %s (%s) FROM STDIN %s", into, schema.Select("", t.Stored), format(t)))
	reader.CloseWithError(errTargetStopped)
	if readErr := <-read; readErr != nil && !errors.Is(readErr, errTargetStopped) {
		return readErr
	}
	k.Copied, k.Bytes = tag.RowsAffected(), counted.bytes
	return err
}

type counter struct {
	io.Writer
	bytes int64
}

func (c *counter) Write(p []byte) (int, error) {
	c.bytes += int64(len(p))
	return c.Writer.Write(p)
}
