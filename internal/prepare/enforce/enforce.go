// Package enforce installs the triggers that pass every written row through the guard.
package enforce

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// Two moves may cover one new table at once, and concurrent changes of a function fail instead of waiting.
const oneAtATime = `SELECT pg_advisory_xact_lock(hashtextextended('bucketshift enforce', 0));`

// privileges decides who may attach the chosen trigger functions, whatever the default privileges are; firing one takes no privilege.
// A table's owner needs it to create a partition. Anyone else could attach one that has its definer's
// rights to a table of their own making, and so run their own casts with those rights.
func privileges(chosen string) string {
	return `
	DO $$
	DECLARE r record;
	BEGIN
	  FOR r IN WITH functions AS (SELECT oid, proowner, prosecdef, coalesce(proacl, acldefault('f', proowner)) AS acl FROM pg_catalog.pg_proc
	                               WHERE pronamespace = 'bucketshift'::regnamespace AND ` + chosen + `),
	           has AS (SELECT f.oid, a.grantee FROM functions f, aclexplode(f.acl) a WHERE a.grantee <> f.proowner),
	           needs AS (SELECT oid, 0::oid AS grantee FROM functions WHERE NOT prosecdef
	                     UNION SELECT f.oid, c.relowner FROM functions f JOIN pg_catalog.pg_trigger t ON t.tgfoid = f.oid
	                             JOIN pg_catalog.pg_class c ON c.oid = t.tgrelid WHERE f.prosecdef AND c.relowner <> f.proowner)
	           SELECT 'REVOKE ALL ON FUNCTION %s FROM %s' AS statement, * FROM (TABLE has EXCEPT TABLE needs) x
	           UNION ALL SELECT 'GRANT EXECUTE ON FUNCTION %s TO %s', * FROM (TABLE needs EXCEPT TABLE has) x LOOP
	    EXECUTE format(r.statement, r.oid::regprocedure, CASE r.grantee WHEN 0 THEN 'PUBLIC' ELSE r.grantee::regrole::text END);
	  END LOOP;
	END $$;`
}

var allPrivileges = privileges("starts_with(proname, 'enforce_')")

// privilegesOf is for a transaction that holds a table's lock. There may be a function for each table, which is too many to look at then.
func privilegesOf(functions ...string) string {
	return privileges("proname = ANY (" + pg.Literal(pg.TextArray(functions)) + "::name[])")
}

// reviewPrivileges must run after triggers have changed, since a function that has lost one may no longer be needed by that table's owner.
func reviewPrivileges(ctx context.Context, db *pgxpool.Pool) error {
	return pg.ExecWithShortLock(ctx, db, pg.OwnSchema, oneAtATime+allPrivileges)
}

// Installed is a shard's guard triggers, as InstalledSQL reads them.
type Installed struct {
	On       bool
	Shard    string
	Triggers []string // each with its table's OID, its function and whether it lets a subscription write
}

// InstalledSQL gives one row, with the triggers of the tables in $1, or with NULL of all.
const InstalledSQL = `
	SELECT enforced, name,
	       ARRAY(SELECT concat_ws(' ', t.tgrelid, t.tgname, p.proname, (t.tgenabled = 'O')::text) FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
	              WHERE starts_with(t.tgname, '` + GuardTrigger + `') AND t.tgenabled IN ('A', 'O') AND (t.tgrelid = ANY ($1::oid[]) OR $1 IS NULL))
	  FROM bucketshift.shard`

// Read asks a shard about the tables of a layout.
func Read(ctx context.Context, q pg.Querier, layout *schema.Layout) (Installed, error) {
	rows, _ := q.Query(ctx, InstalledSQL, schema.OIDs(schema.WithPartitions(guarded(layout)...)))
	return pgx.CollectOneRow(rows, pgx.RowToStructByPos[Installed])
}

// guarded lists the tables that get triggers. A partition takes a row trigger from its root, but not a statement trigger.
func guarded(layout *schema.Layout) []*schema.Table {
	if layout.WholeTables() {
		return slices.Concat(layout.Parts(), layout.Homed)
	}
	return slices.Concat(layout.Families(), layout.Homed)
}

// wanted lists the triggers that a table needs on this shard.
func (i Installed) wanted(t *schema.Table) []trigger {
	if t.Role != schema.Home {
		return triggersOf(t)
	}
	if t.Home != i.Shard {
		return awayTriggers(t)
	}
	return nil
}

// Uncovered lists the tables that lack a current trigger.
func (i Installed) Uncovered(layout *schema.Layout) []*schema.Table {
	has := slices.Sorted(slices.Values(i.Triggers))
	return slices.DeleteFunc(guarded(layout), func(t *schema.Table) bool {
		return !slices.ContainsFunc(i.wanted(t), func(tr trigger) bool {
			function := tr.function.name()
			// The root too: it may have no partition yet, and later ones take their trigger from it.
			return slices.ContainsFunc(append(t.Leaves(), t), func(part *schema.Table) bool {
				_, found := slices.BinarySearch(has, fmt.Sprintf("%d %s %s %t", part.OID, tr.name, function, tr.originOnly))
				return !found
			})
		})
	})
}

// Covers reports whether triggers keep every write on a shard from skipping the guard.
func Covers(ctx context.Context, q pg.Querier, layout *schema.Layout) (bool, error) {
	installed, err := Read(ctx, q, layout)
	return installed.On && len(installed.Uncovered(layout)) == 0, err
}

// On covers every table.
func On(ctx context.Context, db *pgxpool.Pool, layout *schema.Layout) error {
	if err := cover(ctx, db, layout, guarded(layout)); err != nil {
		return err
	}
	return pg.ExecWithShortLock(ctx, db, pg.OwnSchema, `UPDATE bucketshift.shard SET enforced = true WHERE NOT enforced`)
}

// Where buckets are whole tables, this many get their trigger in one transaction, unless one of them is busy.
// Otherwise each table has a transaction of its own.
const tablesAtOnce = 20

// cover gives some of a layout's tables the triggers that they lack.
func cover(ctx context.Context, db *pgxpool.Pool, layout *schema.Layout, tables []*schema.Table) error {
	installed, err := Read(ctx, db, layout)
	if err != nil {
		return err
	}
	uncovered := slices.DeleteFunc(installed.Uncovered(layout), func(t *schema.Table) bool { return !slices.Contains(tables, t) })
	for some := range slices.Chunk(uncovered, tablesAtOnce) {
		if layout.WholeTables() {
			if _, err := db.Exec(ctx, "SET LOCAL lock_timeout = 1;"+installed.script(some)); err == nil {
				continue
			}
		}
		for _, t := range some {
			if err := alter(ctx, db, t.Name, installed.script([]*schema.Table{t})); err != nil {
				return err
			}
		}
	}
	if len(uncovered) == 0 {
		return nil
	}
	return reviewPrivileges(ctx, db)
}

// script gives tables their triggers, and drops those that they no longer need.
func (i Installed) script(tables []*schema.Table) string {
	var functions, names []string
	var triggers string
	for _, t := range tables {
		wanted := i.wanted(t)
		for _, name := range Triggers {
			if n := slices.IndexFunc(wanted, func(tr trigger) bool { return tr.name == name }); n >= 0 {
				functions, triggers = append(functions, wanted[n].function.create()), triggers+wanted[n].create(t.Name)
				names = append(names, wanted[n].function.name())
			} else if t.WholeIn == "" {
				triggers += drop(name, t.Name)
			}
		}
	}
	return oneAtATime + strings.Join(slices.Compact(functions), "") + triggers + privilegesOf(names...)
}

// Off removes the guard triggers from all tables but those in keeping.
func Off(ctx context.Context, db *pgxpool.Pool, keeping map[schema.Name]bool) error {
	if err := pg.ExecWithShortLock(ctx, db, pg.OwnSchema, `UPDATE bucketshift.shard SET enforced = false WHERE enforced`); err != nil {
		return err
	}
	return remove(ctx, db, Triggers, func(name schema.Name) bool { return !keeping[name] })
}

// Update covers every table, if enforce is on or is to be turned on. It then calls Release.
func Update(ctx context.Context, db *pgxpool.Pool, shard string, layout *schema.Layout, turnOn bool) error {
	installed, err := Read(ctx, db, layout)
	if err == nil && (installed.On || turnOn) {
		err = On(ctx, db, layout)
	}
	if err != nil {
		return err
	}
	return Release(ctx, db, shard, layout)
}

// Release removes the guard triggers from tables that the configuration has since made ignored, shared, or at home on this shard.
func Release(ctx context.Context, db *pgxpool.Pool, shard string, layout *schema.Layout) error {
	released := func(t *schema.Table) bool {
		return t != nil && (t.Role == schema.Ignored && t.WholeIn == "" || t.Role == schema.Shared || t.Home == shard)
	}
	if !slices.ContainsFunc(layout.Tables(), released) {
		return nil
	}
	return remove(ctx, db, Triggers, func(name schema.Name) bool { return released(layout.Table(name.SQL())) })
}

func remove(ctx context.Context, db *pgxpool.Pool, triggers []string, chosen func(schema.Name) bool) error {
	tables, err := pg.Rows[schema.Name](ctx, db, `
		SELECT DISTINCT nspname, relname FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid JOIN pg_namespace n ON n.oid = relnamespace
		 WHERE tgname = ANY ($1) AND tgparentid = 0 ORDER BY 1, 2`, triggers)
	if err != nil {
		return err
	}
	for _, table := range tables {
		if !chosen(table) {
			continue
		}
		if err := alter(ctx, db, table, pg.List(triggers, "", func(_ int, name string) string { return drop(name, table) })); err != nil {
			return err
		}
	}
	return nil
}

func alter(ctx context.Context, db *pgxpool.Pool, table schema.Name, statements string) error {
	err := pg.ExecWithShortLock(ctx, db, pg.Locked(table), statements)
	if pg.Code(err) == pg.InsufficientPrivilege {
		return refusal.New(refusal.Refused, "the role may not change the triggers of %s", table).Then("bucketshift check prints the GRANTs that it needs")
	}
	return err
}
