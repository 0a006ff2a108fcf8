package dump

import (
	"bufio"
	"crypto/rand"
	_ "embed"
	"fmt"
	"strings"
	"time"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Rows are in COPY's text format, which doubles each backslash and escapes each line break, so no value can end its block.
// psql would run the rows as commands if their COPY failed, or if it read them in another encoding. So it stops at the first error,
// the encoding is set before any text that is not ASCII, and \restrict turns off all its own commands until a key that no row can know.

var (
	//go:embed prepare.sql
	prepareBlock string
	//go:embed merge.sql
	mergeBlock string
	//go:embed finish.sql
	finishBlock string
)

// The \if makes psql fail where the script ends early. TimeZone, DateStyle and IntervalStyle stay the database's own, as pg.Unpin explains.
const opening = `-- A dump by bucketshift. Load it with psql, as the owner of the tables.
\set ON_ERROR_STOP on
\set QUIET on
\if true
\restrict %s
BEGIN;
SET LOCAL client_encoding = %s;
SET LOCAL standard_conforming_strings = on;
SET LOCAL client_min_messages = warning;
SET LOCAL statement_timeout = 0;
SET LOCAL idle_in_transaction_session_timeout = 0;
SET LOCAL lc_monetary = 'C';
SET LOCAL xmloption = content;
SET LOCAL array_nulls = on;
SET LOCAL row_security = off;
-- %s
`

const closing = `COMMIT;
\unrestrict %s
\endif
`

const (
	bufferBytes = 64 << 10
	staged      = "pg_temp.bucketshift_rows"
)

// script writes the text. Its buffer keeps the first error, and returns that from each later row and from commit.
type script struct {
	text *bufio.Writer
	rows *int64
	key  string
}

func newScript(out *output) *script {
	return &script{text: bufio.NewWriterSize(out, bufferBytes), rows: &out.progress.Rows, key: rand.Text()}
}

func (s *script) begin(bucket string, from *snapshot, ts tables) {
	title := refusal.Printable(fmt.Sprintf("Bucket %s, as %s had it at %s.", bucket, from.shard.Name, refusal.Time(time.Now())))
	fmt.Fprintf(s.text, opening, s.key, pg.Literal(from.encoding), title)
	names := pg.List(ts.all(), ",", func(_ int, t *schema.Table) string { return "\n    " + pg.Literal(t.Root().ID()) })
	key := "NULL"
	if from.scope.Space().KeyIsName() {
		key = pg.Literal(bucket)
	}
	fmt.Fprint(s.text, do(prepareBlock, "{search_path}", pg.Literal(from.searchPath), "{tables}", names, "{key}", key))
}

func (s *script) commit(sequences []sequence) error {
	states := pg.List(sequences, ",", func(_ int, q sequence) string {
		return fmt.Sprintf("\n    ARRAY[%s, %s, %s, '%d', '%t', '%d']", pg.Literal(q.Name.SQL()), pg.Literal(q.table), pg.Literal(q.column), q.Last, q.Called, q.Step)
	})
	fmt.Fprint(s.text, do(finishBlock, "{sequences}", states))
	fmt.Fprintf(s.text, closing, s.key)
	return s.text.Flush()
}

// do fills in a block of PL/pgSQL, and quotes it with a tag that none of the names in it has.
func do(block string, replacements ...string) string {
	body, tag := strings.NewReplacer(replacements...).Replace(block), "$do$"
	for n := 0; strings.Contains(body, tag); n++ {
		tag = fmt.Sprintf("$do%d$", n)
	}
	return "\nDO " + tag + "\n" + body + tag + ";\n"
}

// ownRows go through the partitioned table, since the database that loads them may have other partitions.
func (s *script) ownRows(t *schema.Table) *copyBlock {
	if key := t.MigrationKey(); key != nil { // whatever has made the tables has filled this one
		return s.mergedRows(t, t.Named(key))
	}
	root, columns := t.Root(), ""
	if len(root.Stored) > 0 {
		columns = " (" + schema.Select("", root.Stored) + ")"
	}
	return &copyBlock{script: s, before: fmt.Sprintf("\nCOPY %s%s FROM stdin;\n", root.ID(), columns)}
}

// mergedRows are inserted unless the database has their key, or without a key an equal row.
func (s *script) mergedRows(t *schema.Table, key []*schema.Column) *copyBlock {
	root := t.Root()
	columns := schema.Select("", root.Stored)
	// As text, since not every type has an equality.
	equal := fmt.Sprintf("ROW(%s)::text = ROW(%s)::text", schema.Select("t", root.Stored), schema.Select("r", root.Stored))
	same := equal
	if key != nil {
		same = schema.Equal("t", "r", key)
	}
	// A generated column of the key is computed here as it is in the table.
	generated := seq.Map(key, func(c *schema.Column) string {
		if c.Generated == "" {
			return ""
		}
		return fmt.Sprintf("ALTER TABLE %s ADD %s %s GENERATED ALWAYS AS (%s) STORED;\n", staged, pg.Ident(c.Name), c.Type, c.Expression)
	})
	return &copyBlock{
		script: s,
		before: fmt.Sprintf("\nCREATE TABLE %s AS SELECT %s FROM %s WITH NO DATA;\n%sCOPY %[1]s FROM stdin;\n", staged, columns, root.From(), strings.Join(generated, "")),
		after: do(mergeBlock, "{staged}", staged, "{table}", root.ID(), "{from}", root.From(), "{name}", pg.Literal(root.String()),
			"{columns}", columns, "{same}", same, "{equal}", equal),
	}
}

// copyBlock is one COPY, which takes a row with each Write. Without rows it is left out.
type copyBlock struct {
	*script
	before, after string
	begun         bool
}

func (b *copyBlock) Write(row []byte) (int, error) {
	if !b.begun {
		b.begun = true
		fmt.Fprint(b.text, b.before)
	}
	*b.rows++
	return b.text.Write(row)
}

func (b *copyBlock) end() {
	if b != nil && b.begun {
		fmt.Fprint(b.text, "\\.\n", b.after)
	}
}
