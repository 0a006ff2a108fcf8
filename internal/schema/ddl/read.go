package ddl

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
)

//go:embed sql
var files embed.FS

func sqlFile(name string) string {
	text, err := files.ReadFile("sql/" + name + ".sql")
	if err != nil {
		panic(err) // the files are compiled in
	}
	return string(text)
}

// inScope lets a query read the row of scope.sql under the name scope.
func inScope(query string) string {
	return "WITH scope AS MATERIALIZED (" + sqlFile("scope") + ") SELECT * FROM (" + query + ") q"
}

func asJSON(query string) string { return "SELECT row_to_json(q) FROM (" + query + ") q" }

// knownScope is the row of scope.sql again, from the JSON in $1.
const knownScope = `WITH scope AS MATERIALIZED (
	SELECT * FROM json_to_record($1::json) AS s(schemas oid[], other_schemas oid[], relations oid[], types oid[],
	                                            functions oid[], collations oid[], extensions oid[])) `

// Names are printed in full under this search_path. Reading a definition locks its table for a moment, and the short
// lock_timeout gives that up before a migration could deadlock with it.
const readSettings = `
	SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true), pg_catalog.set_config('jit', 'off', true),
	       pg_catalog.set_config('enable_seqscan', 'off', true), pg_catalog.set_config('lock_timeout', '100ms', true),
	       pg_catalog.set_config('plan_cache_mode', 'force_generic_plan', true)`

// lockPatience is how long a read, or one transaction of Apply, is tried again while others hold its locks.
const lockPatience = 10 * time.Second

const errChanged = pg.TransientError("the definitions kept changing while they were read")

var fingerprintSQL = inScope(sqlFile("fingerprint"))

// AskFingerprint queues one statement whose answer changes whenever a definition in the scope does, or a table is
// truncated or rewritten. It locks no table. Only answers of one database can be compared.
func AskFingerprint(p *pipeline.Pipeline, scope Scope, fingerprint *string) {
	p.Add(fingerprintSQL, scope.args()...).Each(func(row pipeline.Row) { *fingerprint = string(row[0]) })
}

// Read returns the definitions as they were at one moment. It takes three round trips.
func Read(ctx context.Context, db *pgxpool.Pool, scope Scope) (*Definitions, error) {
	return readAfter(ctx, db, scope, &pipeline.Pipeline{})
}

// readAfter sends a pipeline in the first round trip of each try.
func readAfter(ctx context.Context, db *pgxpool.Pool, scope Scope, first *pipeline.Pipeline) (definitions *Definitions, err error) {
	again := func(err error) bool {
		// The server says "cache lookup failed", an internal error, of an object that has just been dropped.
		return errors.Is(err, errChanged) || lockTimeout(err) || pg.Code(err) == "XX000" || pg.Code(err) == pg.UndefinedTable
	}
	err = retry.While(ctx, lockPatience, again, func() (err error) {
		definitions, err = readOnce(ctx, db, scope, first)
		return err
	})
	return definitions, err
}

func lockTimeout(err error) bool {
	return pg.Code(err) == pg.LockNotAvailable || pg.Code(err) == pg.Deadlock
}

// dependency is a row of dependencies.sql.
type dependency struct {
	address, other string
	isPart         bool
}

// readOnce compares fingerprints, since the functions that print definitions ignore a transaction's snapshot.
func readOnce(ctx context.Context, db *pgxpool.Pool, scope Scope, first *pipeline.Pipeline) (*Definitions, error) {
	var (
		before, after, members string
		version                int
		rows                   []definition
		dependencies           []dependency
	)
	collect := func(row pipeline.Row) error {
		var d definition
		if err := json.Unmarshal(row[0], &d); err != nil {
			return err
		}
		if !utf8.Valid(row[0]) {
			return refusal.New(refusal.Refused, "the definition of %s %s is not valid UTF-8", d.Kind, refusal.Printable(d.Name)).
				Then("define it again in UTF-8")
		}
		rows = append(rows, d)
		return nil
	}
	err := pipeline.Transact(ctx, db, pipeline.Opening{SQL: readSettings}, func(tx *pipeline.Tx) error {
		tx.Include(first)
		AskFingerprint(&tx.Pipeline, scope, &before)
		tx.Add(asJSON(sqlFile("scope")), scope.args()...).Each(func(row pipeline.Row) { members = string(row[0]) })
		tx.Add("SELECT current_setting('server_version_num')::int / 10000").
			Each(func(row pipeline.Row) { version = int(row.Int(0)) })
		if err := tx.Flush(ctx); err != nil {
			return err
		}
		for _, file := range []string{"schemas", "types", "functions", "relations", "constraints", "triggers", "privileges"} {
			for query := range strings.SplitSeq(strings.TrimSuffix(sqlFile(file), ";\n"), ";\n\n") {
				tx.Add(knownScope+asJSON(query), pipeline.Text(members)).Scan(collect)
			}
		}
		if err := tx.Flush(ctx); err != nil {
			return err
		}
		var addresses []string
		for _, row := range rows {
			if row.Address != "" {
				addresses = append(addresses, row.Address)
			}
		}
		tx.Add(asJSON(sqlFile("comments")), pipeline.Texts(addresses)).Scan(collect)
		tx.Add(sqlFile("dependencies"), pipeline.Texts(addresses)).Each(func(row pipeline.Row) {
			dependencies = append(dependencies, dependency{address: string(row[0]), isPart: row.Bool(1), other: string(row[2])})
		})
		AskFingerprint(&tx.Pipeline, scope, &after)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("reading definitions: %w", err)
	}
	if before != after {
		return nil, errChanged
	}
	var found struct{ Unsupported []string }
	if err := json.Unmarshal([]byte(members), &found); err != nil {
		return nil, err
	}
	definitions := link(sorted(link(rows, dependencies)), dependencies)
	definitions.version, definitions.unsupported = version, found.Unsupported
	return definitions, nil
}
