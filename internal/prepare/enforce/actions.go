package enforce

import (
	"context"
	_ "embed"
	"encoding/json"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy"
)

// ActionsTrigger is on a home table on the other shards, whether or not enforce is on. A subscription fires
// no foreign key's ON DELETE or ON UPDATE action, so this carries them out, for the buckets that the shard owns.
const ActionsTrigger = "zz_bucketshift_actions"

//go:embed actions.sql
var actionsBody string

// KeepActions gives the trigger to the tables that need it, with the rules as they are now, and takes it from the others.
func KeepActions(ctx context.Context, db *pgxpool.Pool, shard string, layout *schema.Layout) error {
	var installed map[uint32]string // the trigger's function, by its table
	var acting []uint32
	err := db.QueryRow(ctx, `
		SELECT json_object_agg(t.tgrelid, p.proname),
		       ARRAY(SELECT DISTINCT confrelid FROM pg_constraint WHERE confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))
		  FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid WHERE t.tgname = $1 AND t.tgenabled = 'R'`, ActionsTrigger).Scan(&installed, &acting)
	if err != nil {
		return err
	}
	wanted := map[schema.Name]bool{}
	for _, t := range layout.Homed {
		// Where buckets are whole tables, those that refer to it arrive later.
		if wanted[t.Name] = t.Home != shard && (layout.WholeTables() || slices.Contains(acting, t.OID)); !wanted[t.Name] {
			continue
		}
		// A repair may delete a row only because the home has lost it, or to insert it again.
		tr := trigger{name: ActionsTrigger, events: "UPDATE OR DELETE", after: true, originOnly: true, when: "(" + internal + ") IS NOT TRUE"}
		if tr.function = actionsFunction(t, shard, layout); installed[t.OID] == tr.function.name() {
			continue
		}
		script := tr.function.create() + tr.create(t.Name) + "ALTER TABLE " + t.Name.SQL() + " ENABLE REPLICA TRIGGER " + ActionsTrigger + ";"
		err := pg.ExecWithShortLock(ctx, db, pg.Locked(t.Name), oneAtATime+script+allPrivileges)
		if pg.Code(err) == pg.InsufficientPrivilege {
			return refuseActions(ctx, db, shard, t)
		} else if err != nil {
			return err
		}
	}
	if len(installed) == 0 {
		return nil
	}
	return remove(ctx, db, []string{ActionsTrigger}, func(name schema.Name) bool { return !wanted[name] })
}

// refuseActions does not advise membership of a superuser, which would let the role become one.
func refuseActions(ctx context.Context, db *pgxpool.Pool, shard string, t *schema.Table) error {
	statements, err := pg.Column[string](ctx, db, `
		SELECT DISTINCT CASE WHEN rolsuper THEN format('ALTER TABLE %s OWNER TO %I;', c.oid::regclass, current_user)
		                     ELSE format('GRANT %I TO %I;', rolname, current_user) END
		  FROM pg_class c JOIN pg_roles r ON r.oid = relowner WHERE c.oid = ANY ($1::oid[]) AND NOT pg_has_role(relowner, 'USAGE')`,
		schema.OIDs(schema.WithPartitions(t)))
	if err != nil {
		return err
	}
	return refusal.New(refusal.Refused, "the role may not give %s on %s the trigger that carries out its foreign keys' actions", t, shard).
		Then("as a superuser on %s: %s", shard, strings.Join(statements, " "))
}

// actionsFunction reads the foreign keys when it runs, so a migration cannot outdate it. It is only told how to find a row's bucket.
func actionsFunction(t *schema.Table, shard string, layout *schema.Layout) function {
	keys := map[string]string{}
	for _, fk := range t.ReferencedBy {
		switch child := fk.Child; {
		case child.Role == schema.Home && child.Home != shard:
			keys[child.ID()] = "" // its own home carries the action out
		case child.WholeIn == "" && slices.Contains(layout.Moving, child):
			keys[child.ID()] = tenancy.KeyOf(child, "c")
		}
	}
	text, _ := json.Marshal(keys) // plain strings
	return function{definer: true, volatile: true, body: strings.Replace(actionsBody, "{keys}", pg.Literal(string(text)), 1)}
}
