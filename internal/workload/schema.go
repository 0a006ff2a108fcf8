// Package workload is the reference application of the demo and the tests: writers that
// create, increment and delete items through package client, and keep a ledger of what
// they were told. A move is judged against that ledger, never by bucketshift's own verify.
package workload

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Schema makes the tables. The bucket column is outside the key of one, and inside the other's.
const Schema = `
CREATE TABLE items (
  item_id     bigint PRIMARY KEY,
  bucket      integer NOT NULL,
  val         bigint NOT NULL,
  row_version bigint NOT NULL
);
CREATE INDEX ON items (bucket, item_id);
CREATE TABLE request_log (
  bucket     integer NOT NULL,
  request_id bigint NOT NULL,
  PRIMARY KEY (bucket, request_id)
);`

// Seed gives bucket $1 its first $2 items, with the ids bucket * 1,000,000,000 + 1 and up.
const Seed = `INSERT INTO items SELECT $1::integer * 1000000000::bigint + n, $1::integer, 0, 1 FROM generate_series(1, $2::integer) n`

// Item is a row of items, without its id and bucket.
type Item struct {
	Val     int64 `json:"val"`
	Version int64 `json:"version"`
}

// Rows are one bucket's rows.
type Rows struct {
	Items    map[int64]Item `json:"items"`
	Requests map[int64]bool `json:"requests"`
}

func newRows() Rows { return Rows{Items: map[int64]Item{}, Requests: map[int64]bool{}} }

// Querier is a connection, a pool or a transaction.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// ReadRows reads a bucket's rows, whether or not the database owns them.
func ReadRows(ctx context.Context, db Querier, bucket string) (Rows, error) {
	var (
		found = newRows()
		id    int64
		item  Item
	)
	rows, _ := db.Query(ctx, "SELECT item_id, val, row_version FROM items WHERE bucket = $1", bucket)
	_, err := pgx.ForEachRow(rows, []any{&id, &item.Val, &item.Version}, func() error {
		found.Items[id] = item
		return nil
	})
	if err != nil {
		return Rows{}, err
	}
	rows, _ = db.Query(ctx, "SELECT request_id FROM request_log WHERE bucket = $1", bucket)
	_, err = pgx.ForEachRow(rows, []any{&id}, func() error {
		found.Requests[id] = true
		return nil
	})
	return found, err
}
