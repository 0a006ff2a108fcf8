package enforce

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy"
)

// VacatedTrigger refuses new rows of the buckets that have left a shard, whether or not enforce is on. While an old copy is kept, its digest shows a write
// that skipped the guard. Once that is deleted, an UPDATE or DELETE finds no row, but an INSERT would succeed and never be seen again.
const VacatedTrigger = "zz_bucketshift_vacated"

// Vacate is for a shard on which old copies are about to be deleted.
func Vacate(ctx context.Context, db *pgxpool.Pool, layout *schema.Layout) error {
	if layout.WholeTables() { // their guard triggers cost other buckets nothing, and stay while enforce is off
		return cover(ctx, db, layout, layout.Parts())
	}
	if _, err := db.Exec(ctx, `INSERT INTO bucketshift.vacated DEFAULT VALUES ON CONFLICT DO NOTHING`); err != nil {
		return err
	}
	return KeepVacated(ctx, db, layout)
}

// KeepVacated brings the triggers up to date with the tables and their rules. A shard that has deleted no old copy has none.
func KeepVacated(ctx context.Context, db *pgxpool.Pool, layout *schema.Layout) error {
	if layout.WholeTables() {
		return nil
	}
	var vacated bool
	var installed map[uint32]string // the trigger's function, by its table
	err := db.QueryRow(ctx, `
		SELECT EXISTS (TABLE bucketshift.vacated), json_object_agg(t.tgrelid, p.proname)
		  FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid WHERE t.tgname = $1 AND t.tgenabled <> 'D'`, VacatedTrigger).Scan(&vacated, &installed)
	if err != nil {
		return err
	}
	wanted, changed := map[schema.Name]bool{}, false
	for _, t := range layout.Families() {
		tr, needed := vacatedTrigger(t)
		wanted[t.Name] = vacated && needed
		if wanted[t.Name] && installed[t.OID] != tr.function.name() && !layout.HasProblem(t) {
			if err := alter(ctx, db, t.Name, oneAtATime+tr.function.create()+tr.create(t.Name)+privilegesOf(tr.function.name())); err != nil {
				return err
			}
			changed = true
		}
	}
	if changed {
		if err := reviewPrivileges(ctx, db); err != nil {
			return err
		}
	}
	// Where the rules have a problem, a table may only seem not to move.
	return remove(ctx, db, []string{VacatedTrigger}, func(name schema.Name) bool { return !wanted[name] && (!vacated || len(layout.Problems) == 0) })
}

// Uninstall removes every trigger of ours.
func Uninstall(ctx context.Context, db *pgxpool.Pool) error {
	return remove(ctx, db, append([]string{VacatedTrigger, ActionsTrigger}, Triggers...), func(schema.Name) bool { return true })
}

// resident is the last key, or its interval, that the transaction has found not to have left.
const resident = `nullif(current_setting('bucketshift.resident', true), '')`

// vacatedTrigger returns what a moving table needs. One that follows by foreign keys needs nothing, since those refuse a row whose parent has left.
func vacatedTrigger(t *schema.Table) (_ trigger, needed bool) {
	tr := trigger{name: VacatedTrigger, events: "INSERT", after: true, originOnly: true}
	if t.Follows != nil {
		tr.when, tr.function = "true", orphanFunction(t)
		return tr, len(t.UncheckedLinks()) > 0
	}
	// All the work is in the condition. It queues nothing for a row that may stay, and it goes on working if the column is renamed.
	value := tenancy.KeyOf(t, "NEW")
	tr.when = fmt.Sprintf(`CASE WHEN %s THEN false WHEN bucketshift.has_left(%s) THEN true ELSE set_config('bucketshift.resident', %s, true) IS NULL END`,
		tenancy.KeyIn(t, value+` COLLATE "C"`).In(resident), value, tenancy.KeyIn(t, value).Bucket())
	tr.function = function{volatile: true, body: fmt.Sprintf(`
		BEGIN
		  PERFORM bucketshift.enter_read(%s);
		  RETURN NULL;
		END`, value)}
	return tr, true
}

// orphanFunction refuses a follower whose parent is missing, since nothing tells whether that has left or never existed. It lets pass a
// transaction that has entered a bucket, or that has deleted from the parent table, as one does that records a deletion in an audit trail.
func orphanFunction(t *schema.Table) function {
	checks := pg.List(t.UncheckedLinks(), "", func(_ int, link *schema.ForeignKey) string {
		return fmt.Sprintf(`
		  IF %s THEN
		    IF NOT bucketshift.accounts_for_orphans(%s) THEN
		      RAISE foreign_key_violation USING MESSAGE = %s, DETAIL = 'It names ' || ROW(%s)::text || '.',
		        HINT = 'Its bucket may have left this shard. Begin the transaction with bucketshift.enter().';
		    END IF;
		  END IF;`, link.Dangles("NEW"), pg.Literal(link.Parent.Name.SQL()), orphanProblem(t, link), schema.Select("NEW", t.Named(link.Columns)))
	})
	return function{definer: true, volatile: true, body: `
		BEGIN` + checks + `
		  RETURN NULL;
		EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
		  RETURN NULL; -- A migration has renamed or dropped what this reads. That must not stop the application.
		END`}
}
