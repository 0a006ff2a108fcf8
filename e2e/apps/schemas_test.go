//go:build schemas

package apps

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// TestSchemas takes each NAME.sql in the directory $SCHEMAS, with its configuration
// in NAME.toml (without [shards]) or else as discover proposes it, through the life of a tenant.
func TestSchemas(t *testing.T) {
	files, err := filepath.Glob(filepath.Join(os.Getenv("SCHEMAS"), "*.sql"))
	if err != nil || len(files) == 0 {
		t.Fatal("set SCHEMAS to the absolute path of a directory with NAME.sql")
	}
	for _, file := range files {
		name := strings.TrimSuffix(file, ".sql")
		t.Run(filepath.Base(name), func(t *testing.T) { tenantLife(t, name) })
	}
}

func tenantLife(t *testing.T, name string) {
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}})
	s0, s1 := c.DB("s0"), c.DB("s1")
	ddl, err := os.ReadFile(name + ".sql")
	must(t, err)
	psql(s0, "app", string(ddl))
	s0.Exec(createPartitions)
	if rules, err := os.ReadFile(name + ".toml"); errors.Is(err, fs.ErrNotExist) {
		t.Log(c.Discover().Config)
	} else {
		must(t, err)
		configure(t, c, string(rules))
	}
	cfg, err := config.Load(c.ConfigPath)
	must(t, err)

	conn := s0.Connect()
	layout, err := schema.Discover(t.Context(), conn, cfg.Tables)
	must(t, err)
	f := newFiller(layout, s0.Query(`SELECT conrelid || '.' || attname FROM pg_constraint
		JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey) WHERE contype = 'c'`))
	const generations = 12 * tenants
	for n := range generations {
		must(t, pgx.BeginFunc(t.Context(), conn, func(tx pgx.Tx) error { return f.insert(t.Context(), tx, n) }))
	}
	must(t, pgx.BeginFunc(t.Context(), conn, func(tx pgx.Tx) error { return f.fillHomes(t.Context(), tx, generations) }))
	scopes := make([]tenancy.Set, tenants)
	for i := range scopes {
		scopes[i] = tenancy.Of(keyspace.Values(layout.Kind), s0.Value("SELECT "+valueOf(layout.Moving[0].Bucket, i)))
	}
	contents := func(set tenancy.Set) string {
		return pg.List(layout.Moving, " UNION ALL ", func(_ int, t *schema.Table) string {
			return fmt.Sprintf("SELECT %s || ' ' || t::text FROM %s t WHERE %s", pg.Literal(t.String()), t.From(), set.Where(t, "t"))
		})
	}
	rowsOn := func(db *pgtest.DB, set tenancy.Set) []string {
		return slices.Sorted(slices.Values(db.Query(contents(set))))
	}
	set, bucket := scopes[0], s0.Value("SELECT "+valueOf(layout.Moving[0].Bucket, 0))
	seeded, neighbour := rowsOn(s0, set), rowsOn(s0, scopes[1])
	for _, table := range layout.Moving {
		if !slices.ContainsFunc(seeded, func(row string) bool { return strings.HasPrefix(row, table.String()+" ") }) {
			t.Errorf("%s could not be filled: %v", table, f.refused[table])
		}
	}

	c.Must("init", "--copy-schema", "--interleave-sequences", "4")
	s1.Await("the home tables", `SELECT count(*) = 0 FROM pg_subscription_rel WHERE srsubstate <> 'r'`)
	identities := check(c).about("replica identity") // on both shards
	identities.paste(c)
	report := check(c, bucket, "--to", "s1")
	t.Logf("%d tables move, %d are shared; %d replica identities were set\n%s", len(layout.Moving), len(layout.Shared), len(identities)/2, report.at("info"))
	report.at("error").none(t)

	// The tenant's only writer reads all its rows before each commit, and must find just those in its next transaction.
	ledger := seeded
	var commits atomic.Int64
	var stop atomic.Bool
	router := c.Client()
	writer, ctx := errgroup.WithContext(t.Context())
	writer.Go(func() error {
		read := func(tx pgx.Tx) ([]string, error) {
			rows, _ := tx.Query(ctx, contents(set))
			found, err := pgx.CollectRows(rows, pgx.RowTo[string])
			slices.Sort(found)
			return found, err
		}
		for n := generations; !stop.Load(); n += tenants {
			var next []string
			err := router.Write(ctx, bucket, func(tx pgx.Tx) error {
				found, err := read(tx)
				if err == nil {
					err = sameRows(ledger, found)
				}
				if err == nil {
					err = f.insert(ctx, tx, n)
				}
				if err == nil {
					err = f.churn(ctx, tx, set, n)
				}
				if err == nil {
					next, err = read(tx)
				}
				return err
			})
			if err != nil {
				return err
			}
			ledger = next
			commits.Add(1)
		}
		return nil
	})
	awaitCommits := func() {
		goal := commits.Load() + 2
		pgtest.Eventually(t, "the writer", func() bool { return commits.Load() >= goal || ctx.Err() != nil })
		must(t, context.Cause(ctx))
	}
	for _, args := range [][]string{{"move", bucket, "--to", "s1"}, {"rollback", bucket}, {"move", bucket, "--to", "s1"}} {
		steps := []hook.Step{hook.SlotCreated, hook.Copied, hook.BeforeFence}
		move := c.Start(append(args, "--json"), pgtest.HoldAt(steps...))
		for _, step := range steps {
			move.Await(step)
			awaitCommits()
			move.Release(step)
		}
		var result pgtest.Move
		move.Wait().Expect(refusal.Done).JSON(&result)
		t.Logf("%s: %d rows copied, pause %.0f ms", args[0], result.RowsCopied, result.PauseMS)
		awaitCommits()
	}
	stop.Store(true)
	must(t, writer.Wait())
	c.Must("cleanup", bucket, "--now")
	t.Logf("the tenant has %d rows after %d transactions; rows written in all: %v", len(ledger), commits.Load(), f.written)

	must(t, sameRows(ledger, rowsOn(s1, set)))
	must(t, sameRows(nil, rowsOn(s0, set)))
	must(t, sameRows(neighbour, rowsOn(s0, scopes[1])))
	must(t, sameRows(nil, rowsOn(s1, scopes[1])))
	const foreignKeys = `SELECT count(*) FROM pg_constraint WHERE contype = 'f' AND convalidated AND conparentid = 0`
	for _, db := range []*pgtest.DB{s1, s0} {
		dump := db.Tool("", "pg_dump", "--no-subscriptions", db.URL)
		db.Exec(`CREATE DATABASE restored`)
		psql(db, "restored", dump)
		if got := psql(db, "restored", foreignKeys); got != s0.Value(foreignKeys) {
			t.Errorf("the restored dump has %s foreign keys, want %s", got, s0.Value(foreignKeys))
		}
	}

	// The guard triggers must get along with the application's own.
	c.Must("enforce", "on")
	inserted := f.written["INSERT"]
	must(t, pgx.BeginFunc(t.Context(), s1.Connect(), func(tx pgx.Tx) error {
		return errors.Join(f.insert(t.Context(), tx, lastGeneration), f.churn(t.Context(), tx, set, 0))
	}))
	if n := f.written["INSERT"] - inserted; n < len(layout.Moving)/2 {
		t.Errorf("under enforce, only %d tables took a row", n)
	}
	t.Logf("move without writers: pause %.0f ms", c.Move(bucket, "s0").PauseMS)
	must(t, sameRows(rowsOn(s1, set), rowsOn(s0, set)))
	c.Must("uninstall")
	c.AssertNoLeftovers()
}

// psql runs a script in a database on db's server, and returns what it prints.
func psql(db *pgtest.DB, database, script string) string {
	return strings.TrimSpace(db.Tool(script, "psql", "--no-psqlrc", "-qAt", "--set=ON_ERROR_STOP=1", db.Server.URL(database)))
}

// sameRows compares sorted rows.
func sameRows(wanted, found []string) error {
	for what, pair := range map[string][2][]string{"missing": {wanted, found}, "unexpected": {found, wanted}} {
		for _, row := range pair[0] {
			if _, ok := slices.BinarySearch(pair[1], row); !ok {
				return fmt.Errorf("%s row (of %d wanted and %d found): %s", what, len(wanted), len(found), row)
			}
		}
	}
	return nil
}
