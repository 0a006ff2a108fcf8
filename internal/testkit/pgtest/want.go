package pgtest

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// Want fails the test, and lets it go on, unless Value gives this.
func (db *DB) Want(sql, value string) {
	db.t.Helper()
	if got := db.Value(sql); got != value {
		db.t.Errorf("%s gives %q, want %q", sql, got, value)
	}
}

// WantCode fails the test, and lets it go on, unless the SQL fails with this SQLSTATE. With "" the SQL must succeed.
func (db *DB) WantCode(sql, code string) {
	db.t.Helper()
	if err := db.Try(sql); pg.Code(err) != code || code == "" && err != nil {
		db.t.Errorf("%s gives %v, want SQLSTATE %q", sql, err, code)
	}
}

// Redirect is the DETAIL of a refusal by the guard.
type Redirect struct {
	Bucket, Shard, Token string
	Epoch                int64
}

// WantRedirect requires a refusal by the guard with this SQLSTATE.
func WantRedirect(t testing.TB, err error, code string) (detail Redirect) {
	t.Helper()
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || pgErr.Code != code {
		t.Fatalf("want SQLSTATE %s, got %v", code, err)
	}
	must(t, json.Unmarshal([]byte(pgErr.Detail), &detail))
	return detail
}

// DiffRows describes how two lists of rows differ, and is empty if they are equal. It names the right rows only if both are sorted.
func DiffRows(got, want []string) string {
	if slices.Equal(got, want) {
		return ""
	}
	only := func(these, others []string) (rows []string) {
		for _, row := range these {
			if _, found := slices.BinarySearch(others, row); !found && len(rows) < 5 {
				rows = append(rows, row)
			}
		}
		return rows
	}
	return fmt.Sprintf("%d rows, want %d\nmissing: %.200q\nunwanted: %.200q", len(got), len(want), only(want, got), only(got, want))
}
