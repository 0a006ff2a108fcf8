package schema

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// A table without a key may have equal rows. Its substitute key is a few columns, which help to find the rows, and a digest of all
// columns, so it names all the rows with one value. It need not be unique, since every stage works on all the rows of a key at once.
// It must only be the same in SQL as in the stream.

const (
	maxLocators = 8
	// DigestBytes is how much of the SHA-256 a digest keeps.
	DigestBytes = 16
)

var fixedSize = regexp.MustCompile(`^(smallint|integer|bigint|uuid|date|timestamp with(out)? time zone)$`)

// Keyless reports whether several rows may have one key.
func (t *Table) Keyless() bool { return len(t.Key) > 0 && t.Key[len(t.Key)-1].Digested != nil }

// keyByValue does not look at indexes or NOT NULL, which may come and go under a move, and differ between shards.
func (t *Table) keyByValue() {
	for _, c := range slices.Concat([]*Column{t.Bucket}, t.LinkColumns(), t.Stored) {
		if c == nil || len(t.Key) == maxLocators || slices.Contains(t.Key, c) {
			continue
		}
		if fixedSize.MatchString(c.Base) || c.valueKind() != "" && (c == t.Bucket || slices.Contains(t.LinkColumns(), c)) {
			t.Key = append(t.Key, c)
		}
	}
	// The stream prints a name as it was at the change.
	digested := slices.DeleteFunc(slices.Clone(t.Stored), func(c *Column) bool { return c.HoldsNames })
	t.Key, t.Version = append(t.Key, &Column{Name: "#", Type: "text", Digested: digested}), nil
}

// digest hashes each column's text with a NUL after it. NULL is like the empty text.
func digest(columns []*Column, alias string) string {
	text := pg.List(columns, " || ", func(_ int, c *Column) string {
		return fmt.Sprintf(`convert_to(concat(%s), pg_client_encoding()) || '\x00'::bytea`, c.of(alias))
	})
	return fmt.Sprintf("encode(substr(sha256(%s), 1, %d), 'hex')", text, DigestBytes)
}

// Probe returns the longest prefix of an index that consists of these columns. In a paired table, both shards must have it.
func (t *Table) Probe(columns []*Column) (best []*Column) {
	for _, order := range t.Orders {
		var prefix []*Column
		for _, name := range order {
			c := t.Column(name)
			if !slices.Contains(columns, c) || t.OnTarget != nil && !t.OnTarget.begins(order[:len(prefix)+1]) {
				break
			}
			prefix = append(prefix, c)
		}
		// The bucket column alone narrows least.
		if len(prefix) > len(best) || len(prefix) == 1 && len(best) == 1 && best[0] == t.Bucket {
			best = prefix
		}
	}
	return best
}

func (t *Table) begins(columns []string) bool {
	return slices.ContainsFunc(t.Orders, func(order []string) bool {
		return len(order) >= len(columns) && slices.Equal(order[:len(columns)], columns)
	})
}

// RowID lists what tells one row under alias from all others, within a statement.
func (t *Table) RowID(alias string) string {
	if len(t.Key) == 0 || t.Keyless() {
		return strings.ReplaceAll("$.tableoid, $.ctid", "$", alias)
	}
	return Select(alias, t.Key)
}

// fullIdentity is the statement that lets a table without a key move.
func fullIdentity(t *Table) string { return setIdentity(t, "FULL") }

// setIdentity is SQL for a person to paste. Its lock timeout keeps it from stalling the table's users for long.
func setIdentity(t *Table, identity string) string {
	return fmt.Sprintf("SET lock_timeout = '1s'; ALTER TABLE %s REPLICA IDENTITY %s;", t, identity)
}

// fixedBy gives a problem the statement that discover proposes for it.
func (p problem) fixedBy(statement string) problem { return problem{p.noted.FixedBy(statement)} }
