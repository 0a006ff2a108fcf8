package change

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// Key is the text of a row's key columns, joined by NUL, which no text can hold.
type Key string

// KeyOf joins the parts of a key.
func KeyOf(parts ...string) Key { return Key(strings.Join(parts, "\x00")) }

// Parts splits a key.
func (k Key) Parts() []string { return strings.Split(string(k), "\x00") }

// Show writes a key of t for people, as the server does in its errors.
func (k Key) Show(t *schema.Table) string { return k.ShowAs(schema.Names(t.Key)) }

// ShowAs is Show for the values of any columns.
func (k Key) ShowAs(columns []string) string {
	return "(" + strings.Join(columns, ", ") + ")=(" + strings.Join(k.Parts(), ", ") + ")"
}

// KeyArgs are the parameters for schema.Unnest and schema.Among over width columns.
func KeyArgs(keys []Key, width int) []any {
	columns := make([][]string, width)
	for i := range columns {
		columns[i] = make([]string, len(keys))
	}
	for row, key := range keys {
		rest := string(key)
		for i := range columns {
			columns[i][row], rest, _ = strings.Cut(rest, "\x00")
		}
	}
	args := make([]any, width)
	for i, column := range columns {
		args[i] = column
	}
	return args
}

// Scan runs a query and passes on each row as the server prints it, which is how the stream
// prints it too. A cast to text would not do: it spells booleans and padded text otherwise.
// The values are valid only during the call. NULL is nil.
func Scan(ctx context.Context, q pg.Querier, sql string, args []any, each func(values [][]byte) error) error {
	rows, err := Query(ctx, q, sql, args)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows.RawValues()); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Query is Scan for a caller that pulls the rows. A statement without parameters has its values
// in its text and never comes again, so it is not prepared.
func Query(ctx context.Context, q pg.Querier, sql string, args []any) (pgx.Rows, error) {
	if len(args) == 0 {
		return q.Query(ctx, sql, pgx.QueryExecModeExec)
	}
	return q.Query(ctx, sql, append([]any{pgx.QueryResultFormats{pgx.TextFormatCode}}, args...)...)
}

// RawKey makes a key of scanned values.
func RawKey(values [][]byte) Key {
	size := max(0, len(values)-1)
	for _, value := range values {
		size += len(value)
	}
	var key strings.Builder
	key.Grow(size)
	for i, value := range values {
		if i > 0 {
			key.WriteByte(0)
		}
		key.Write(value)
	}
	return Key(key.String())
}

// KeysPerPage bounds the keys in one statement.
const KeysPerPage = 5000

// ScanKeys passes on the keys that a query returns, a page at a time.
func ScanKeys(ctx context.Context, q pg.Querier, sql string, args []any, each func(page []Key) error) error {
	var page []Key
	err := Scan(ctx, q, sql, args, func(values [][]byte) error {
		if page = append(page, RawKey(values)); len(page) < KeysPerPage {
			return nil
		}
		full := page
		page = nil
		return each(full)
	})
	if err != nil || len(page) == 0 {
		return err
	}
	return each(page)
}

// CollectKeys returns the keys of a query whose result is known to be small.
func CollectKeys(ctx context.Context, q pg.Querier, sql string, args []any) ([]Key, error) {
	var keys []Key
	err := ScanKeys(ctx, q, sql, args, func(page []Key) error {
		keys = append(keys, page...)
		return nil
	})
	return keys, err
}
