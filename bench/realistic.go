package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/jackc/pgx/v5"
)

const (
	busyNeighbours = 4
	firstTiny      = firstStaying + busyNeighbours
	usersPerTenant = 5
	// Row k of a tenant has the number k*stride + tenant, so that tenants' rows alternate in the heap and in serial keys.
	stride = 100_000
)

// shape sizes the realistic database. Tenants from 1 may move, one after another.
type shape struct {
	tables               int
	movers, tiny         int64
	rows, neighboursRows int64 // of each mover, and of the busy neighbours together
}

// table is one of a tree: each but the first refers to an earlier one.
type table struct {
	number, of int
}

func (t table) uuid() bool        { return t.number%3 == 1 && !t.partitioned() }
func (t table) partitioned() bool { return t.number == t.of && t.of > 1 }
func (t table) parent() table     { return table{t.number / 2, t.of} }

func (t table) name() string { return fmt.Sprintf("t%03d", t.number) }

// key is SQL for the key of the seeded row with a number.
func (t table) key(number string) string {
	if t.uuid() {
		return "md5((" + number + ")::text)::uuid"
	}
	return number
}

// references are the table's foreign keys other than the tenant, with SQL for their values in the row of a number.
func (t table) references(number string) (columns, values string) {
	if t.number > 1 {
		columns, values = ", parent_id", ", "+t.parent().key(number)
	}
	if t.number%5 == 2 {
		columns, values = columns+", user_id", values+fmt.Sprintf(", %s %% %d", number, usersPerTenant*stride)
	}
	return columns, values
}

func (t table) create() string {
	id, key, options := "bigserial", "id", "WITH (autovacuum_enabled = false)"
	var more, after string
	if t.uuid() {
		id = "uuid DEFAULT gen_random_uuid()"
	}
	if t.number > 1 {
		kind := "bigint"
		if t.parent().uuid() {
			kind = "uuid"
		}
		more += fmt.Sprintf("parent_id %s NOT NULL REFERENCES %s,", kind, t.parent().name())
		after += fmt.Sprintf("CREATE INDEX ON %s (parent_id);", t.name())
	}
	if t.number%5 == 2 {
		more += "user_id bigint NOT NULL REFERENCES users,"
	}
	if t.partitioned() {
		more, key, options = more+"day integer NOT NULL DEFAULT floor(random() * 4),", "id, day", "PARTITION BY RANGE (day)"
		for day := range 4 {
			after += t.partition(day)
		}
	}
	return fmt.Sprintf(`
		CREATE TABLE %[1]s (
		  id %[2]s, tenant_id bigint NOT NULL REFERENCES tenants, %[3]s
		  row_version bigint NOT NULL DEFAULT 0, balance bigint NOT NULL DEFAULT 0, draft boolean NOT NULL DEFAULT false,
		  updated_at timestamptz NOT NULL DEFAULT now(), payload text NOT NULL, PRIMARY KEY (%[4]s)) %[5]s;
		CREATE INDEX ON %[1]s (tenant_id); %[6]s`, t.name(), id, more, key, options, after)
}

func (t table) partition(day int) string {
	return fmt.Sprintf("CREATE TABLE %[1]s_%[2]d PARTITION OF %[1]s FOR VALUES FROM (%[2]d) TO (%[3]d) WITH (autovacuum_enabled = false);", t.name(), day, day+1)
}

// rowHash is SQL for a row's own number in the ledger: a hash of its table, and of the columns that no update changes.
func (t table) rowHash() string {
	columns, _ := t.references("")
	return fmt.Sprintf("(hashtextextended(concat_ws(' ', id, tenant_id, payload%s), %d) >> 40)", columns, t.number)
}

func (h shape) table(number int) table { return table{number, h.tables} }

// rowsOf is how many seeded rows a tenant has in each table that it uses.
func (h shape) rowsOf(tenant int64) int64 {
	switch {
	case tenant < firstStaying:
		return max(1, h.rows/int64(h.tables))
	case tenant < firstTiny:
		return max(1, h.neighboursRows/busyNeighbours/int64(h.tables))
	default:
		return 1
	}
}

// tinyTables is how many tables a tiny tenant uses.
const tinyTables = 2

// realistic is a database as an ORM makes it: the tenant is outside every key, and has an index to itself.
func realistic(h shape) subject {
	schema := `
		CREATE TABLE tenants (id bigint PRIMARY KEY, name text NOT NULL) WITH (autovacuum_enabled = false);
		CREATE TABLE users (id bigint PRIMARY KEY, email text NOT NULL UNIQUE) WITH (autovacuum_enabled = false);`
	seed := fmt.Sprintf(`
		SET LOCAL session_replication_role = replica; -- the foreign keys hold, and checking them takes longer than the rest
		CREATE TEMPORARY TABLE sizes ON COMMIT DROP AS
		  SELECT generate_series(first, last)::bigint AS tenant, size FROM (VALUES (1, %d, %d), (%d, %d, %d), (%d, %d, 1)) t(first, last, size);
		CREATE TEMPORARY TABLE numbers ON COMMIT DROP AS
		  SELECT tenant, generate_series(0, size - 1)::bigint * %d + tenant AS n FROM sizes ORDER BY n;
		INSERT INTO tenants SELECT tenant, 'tenant ' || tenant FROM sizes;
		INSERT INTO users SELECT n, n || '@example.com' FROM numbers WHERE n < %d;`,
		h.movers, h.rowsOf(1), firstStaying, firstTiny-1, h.rowsOf(firstStaying), firstTiny, firstTiny+h.tiny-1, stride, usersPerTenant*stride)
	var rows []string
	for number := 1; number <= h.tables; number++ {
		t := h.table(number)
		columns, values := t.references("n")
		schema += t.create()
		seed += fmt.Sprintf("INSERT INTO %s (id, tenant_id, payload%s) SELECT %s, tenant, repeat(md5(n::text), 3)%s FROM numbers WHERE tenant < %d OR %t;",
			t.name(), columns, t.key("n"), values, firstTiny, number <= tinyTables)
		if !t.uuid() {
			seed += fmt.Sprintf("SELECT setval('%[1]s_id_seq', max(id)) FROM %[1]s;", t.name())
		}
		rows = append(rows, fmt.Sprintf("SELECT row_version, balance, %s AS rowHash FROM %s WHERE tenant_id BETWEEN $1 AND $2", t.rowHash(), t.name()))
	}
	rows = append(rows, "SELECT 0, 0, hashtext(name) FROM tenants WHERE id BETWEEN $1 AND $2")
	return subject{
		schema: schema, seed: seed, init: []string{"--interleave-sequences", "16"},
		config: "bucket_column = 'tenant_id'\n[tables.tenants]\nbucket_column = 'id'\n[tables.users]\nshared = true\n",
		sums: `SELECT count(*), coalesce(sum(row_version), 0), coalesce(sum(balance), 0), coalesce(sum(rowHash * row_version), 0), coalesce(sum(rowHash), 0)
		         FROM (` + strings.Join(rows, " UNION ALL ") + ") rows",
	}
}

// load writes the first so many tables. Of 300 transactions, 40 are the moving tenant's, 58 each busy neighbour's, and the rest tiny tenants'.
func (h shape) load(written int, rate float64) load {
	if written == 0 {
		return load{}
	}
	work := func(ctx context.Context, tx pgx.Tx, tenant int64) (sums, error) {
		tables := written
		if tenant >= firstTiny {
			tables = min(written, tinyTables)
		}
		return h.transact(ctx, tx, tenant, tables)
	}
	return load{
		own: team{writers: 4, rate: rate * 40 / 300, work: work}, others: team{writers: 12, rate: rate * 260 / 300, work: work},
		neighbour: func() int64 {
			if rand.IntN(10) == 0 {
				return firstTiny + rand.Int64N(h.tiny)
			}
			return firstStaying + rand.Int64N(busyNeighbours)
		},
	}
}

// transact updates a row of one table and inserts a draft into another. Every fourth time it also deletes a draft.
func (h shape) transact(ctx context.Context, tx pgx.Tx, tenant int64, tables int) (change sums, err error) {
	choose := func() (table, int64) {
		return h.table(1 + rand.IntN(tables)), rand.Int64N(h.rowsOf(tenant))*stride + tenant
	}
	var rowHash int64

	t, number := choose()
	err = tx.QueryRow(ctx, fmt.Sprintf(`
		UPDATE %[1]s SET row_version = row_version + 1, balance = balance + %[2]s, updated_at = now() WHERE tenant_id = $1 AND id = %[3]s RETURNING %[2]s`,
		t.name(), t.rowHash(), t.key("$2::bigint")), tenant, number).Scan(&rowHash)
	if err != nil {
		return change, err
	}
	change.add(updated(rowHash))

	t, number = choose()
	columns, values := t.references("r.n")
	err = tx.QueryRow(ctx, fmt.Sprintf(`
		INSERT INTO %s (tenant_id, draft, payload%s) SELECT $1, true, repeat(md5(random()::text), 3)%s FROM (SELECT $2::bigint) r(n) RETURNING %s`,
		t.name(), columns, values, t.rowHash()), tenant, number).Scan(&rowHash)
	if err != nil {
		return change, err
	}
	change.add(sums{Rows: 1, Payloads: rowHash})

	if rand.IntN(4) > 0 {
		return change, nil
	}
	t, _ = choose()
	err = tx.QueryRow(ctx, fmt.Sprintf(`
		DELETE FROM %[1]s WHERE id = (SELECT id FROM %[1]s WHERE tenant_id = $1 AND draft LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING %[2]s`,
		t.name(), t.rowHash()), tenant).Scan(&rowHash)
	if errors.Is(err, pgx.ErrNoRows) {
		return change, nil
	}
	change.add(sums{Rows: -1, Payloads: -rowHash})
	return change, err
}
