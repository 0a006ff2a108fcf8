package enforce

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy"
)

// The triggers are named to sort last. Triggers fire in the order of their names, and the application's own may set the bucket column.
const (
	// GuardTrigger is the only one on a table that a bucket has whole.
	GuardTrigger  = "zz_bucketshift_guard"
	insertTrigger = GuardTrigger + "_insert"
	deleteTrigger = GuardTrigger + "_delete"
	parentTrigger = GuardTrigger + "_parent"
)

// Triggers is the names of all that enforce may put on a table.
var Triggers = []string{GuardTrigger, insertTrigger, deleteTrigger, parentTrigger}

// trigger fires for each row, unless it is for statements.
type trigger struct {
	name, events, when string
	after, atCommit    bool
	forStatements      bool
	originOnly         bool // it is not ENABLE ALWAYS, and so lets a subscription write
	function           function
}

type function struct {
	body string
	// definer is for one that reads parents, which the writer may have no right to. Its path is the session's, which has the keys' operators.
	definer bool
	// volatile sees all that the transaction has written. Otherwise enter_read has the statement's own snapshot, and refuses one from the import.
	volatile bool
}

// name is a hash of the body, and so shows whether it is current.
func (f function) name() string {
	sum := sha256.Sum256([]byte(f.body))
	return fmt.Sprintf("enforce_%x", sum[:8])
}

func (f function) create() string {
	options := "STABLE"
	if f.volatile {
		options = "VOLATILE"
	}
	if f.definer {
		options += " SECURITY DEFINER SET search_path FROM CURRENT"
	}
	return fmt.Sprintf("CREATE OR REPLACE FUNCTION bucketshift.%s() RETURNS trigger LANGUAGE plpgsql %s AS %s;", f.name(), options, pg.Literal(f.body))
}

// create needs the trigger's function to exist.
func (tr trigger) create(table schema.Name) string {
	timing := "BEFORE"
	if tr.after {
		timing = "AFTER"
	}
	head := fmt.Sprintf("CREATE OR REPLACE TRIGGER %s %s %s ON %s", tr.name, timing, tr.events, table.SQL())
	if tr.atCommit {
		head = fmt.Sprintf("%s CREATE CONSTRAINT TRIGGER %s AFTER %s ON %s INITIALLY DEFERRED", drop(tr.name, table), tr.name, tr.events, table.SQL())
	}
	each := "ROW WHEN (" + tr.when + ")"
	if tr.forStatements {
		each = "STATEMENT"
	}
	script := fmt.Sprintf("%s FOR EACH %s EXECUTE FUNCTION bucketshift.%s();", head, each, tr.function.name())
	if tr.originOnly {
		return script
	}
	return script + fmt.Sprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s;", table.SQL(), tr.name)
}

func drop(name string, table schema.Name) string {
	return fmt.Sprintf("DROP TRIGGER IF EXISTS %s ON %s;", name, table.SQL())
}

const (
	// bucketshift's own connections pass by setting bucketshift.internal AND the replica role: any role can set the first, but not the second.
	internal = `current_setting('session_replication_role') = 'replica' AND current_setting('bucketshift.internal', true) = 'on'`
	// A transaction remembers the last bucket that it has entered, and the last for which its snapshot was checked too.
	// Both are local settings, so a rollback to a savepoint forgets them together with the lock.
	entered = `nullif(current_setting('bucketshift.entered', true), '')`
	checked = `nullif(current_setting('bucketshift.checked', true), '')`
	// If an earlier statement has entered the bucket, this one's snapshot is newer than any import, and needs no check.
	enteredEarlier = `nullif(current_setting('bucketshift.entered_at', true), '') <> extract(epoch FROM statement_timestamp())::text`
)

// triggersOf lists what a moving table needs.
func triggersOf(t *schema.Table) []trigger {
	if t.WholeIn != "" {
		return []trigger{{name: GuardTrigger, events: "INSERT OR UPDATE OR DELETE OR TRUNCATE", forStatements: true, function: statementFunction(t)}}
	}
	guard := guardFunction(t)
	if t.Follows != nil {
		all := []trigger{{name: GuardTrigger, events: "INSERT OR UPDATE OR DELETE", when: "true", function: guard}}
		if len(t.UncheckedLinks()) > 0 {
			all = append(all, trigger{name: parentTrigger, events: "INSERT OR UPDATE", when: "(" + internal + ") IS NOT TRUE", atCommit: true, function: parentFunction(t)})
		}
		return all
	}
	// The conditions spare all but a bucket's first row the call.
	differs := func(row, setting string) string { return tenancy.KeyIn(t, tenancy.KeyOf(t, row)).Outside(setting) }
	return []trigger{
		{name: insertTrigger, events: "INSERT", when: differs("NEW", entered), function: guard},
		{name: GuardTrigger, events: "UPDATE", when: differs("OLD", checked) + " OR " + rebucketed(t), function: guard},
		{name: deleteTrigger, events: "DELETE", when: differs("OLD", checked), function: guard},
	}
}

// guardFunction passes a row's buckets through the guard. It calls by assignment, since PERFORM would start an executor.
//
// A follower has no bucket while it has no parent, as in a cascade, where the parent's own trigger has passed the guard.
// What a trigger writes has a newer snapshot than the statement that fired it, and so cannot vouch for that.
func guardFunction(t *schema.Table) function {
	before, after := tenancy.KeyIn(t, "bucketshift_old"), tenancy.KeyIn(t, "bucketshift_new")
	return function{definer: t.Follows != nil, body: `
		#variable_conflict use_variable
		DECLARE bucketshift_old text COLLATE "C"; bucketshift_new text COLLATE "C"; bucketshift_done boolean;
		BEGIN
		  IF ` + internal + ` THEN
		    RETURN coalesce(NEW, OLD);
		  END IF;
		  IF TG_OP <> 'INSERT' THEN
		    bucketshift_old := ` + tenancy.KeyOf(t, "OLD") + `;
		    IF bucketshift_old IS NULL OR ` + before.In(checked) + ` THEN
		    ELSIF ` + before.In(entered) + ` AND ` + enteredEarlier + ` THEN
		      bucketshift_done := set_config('bucketshift.checked', ` + entered + `, true) IS NULL;
		    ELSE
		      bucketshift_done := ` + before.Enter() + ` OR bucketshift.enter_read(bucketshift_old) IS NULL
		        OR pg_trigger_depth() = 1 AND ` + before.Unchanged(entered) + ` AND set_config('bucketshift.checked', ` + entered + `, true) IS NULL;
		    END IF;
		  END IF;
		  IF TG_OP = 'INSERT' OR TG_OP = 'UPDATE' AND ` + rebucketed(t) + ` THEN
		    bucketshift_new := ` + tenancy.KeyOf(t, "NEW") + `;
		    IF bucketshift_new IS NOT NULL AND (` + after.In(entered) + `) IS NOT TRUE THEN
		      bucketshift_done := ` + after.Enter() + `;
		    END IF;
		  END IF;
		  RETURN coalesce(NEW, OLD);
		END`}
}

// statementFunction is guardFunction for a table that a bucket has whole.
func statementFunction(t *schema.Table) function {
	return function{body: strings.ReplaceAll(`
		DECLARE bucketshift_done boolean;
		BEGIN
		  IF `+checked+` = {bucket} OR `+internal+` THEN
		  ELSIF `+entered+` = {bucket} AND `+enteredEarlier+` THEN
		  ELSE
		    bucketshift_done := bucketshift.enter({bucket}) IS NULL OR bucketshift.enter_read({bucket}) IS NULL
		      OR set_config('bucketshift.entered', {bucket}, true) IS NULL
		      OR pg_trigger_depth() = 1 AND set_config('bucketshift.checked', {bucket}, true) IS NULL;
		  END IF;
		  RETURN NULL;
		END`, "{bucket}", tenancy.InTrigger(t))}
}

// rebucketed is true of an UPDATE that changes what decides the row's bucket.
func rebucketed(t *schema.Table) string {
	columns := t.LinkColumns()
	if t.Follows == nil {
		columns = []*schema.Column{t.Bucket}
	}
	return "(" + pg.List(columns, " OR ", func(_ int, c *schema.Column) string {
		if c.BuiltIn && c == t.Bucket {
			return fmt.Sprintf("NEW.%[1]s IS DISTINCT FROM OLD.%[1]s", pg.Ident(c.Name))
		}
		return fmt.Sprintf(`NEW.%[1]s::text COLLATE "C" IS DISTINCT FROM OLD.%[1]s::text`, pg.Ident(c.Name))
	}) + ")"
}

// parentFunction does at the commit what a foreign key would. A row without its parent is in no bucket, so no guard has seen it:
// after a cleanup, that is how a write to the old shard looks. One whose parent has come since the row enters the bucket now.
// A transaction that has passed a guard is on the right shard, and may write such a row, as an audit trail does for a deleted record.
func parentFunction(t *schema.Table) function {
	checks := pg.List(t.UncheckedLinks(), "", func(_ int, link *schema.ForeignKey) string {
		// The transaction may have deleted the row, or given it another parent.
		same := pg.List(link.Columns, " AND ", func(_ int, name string) string { return fmt.Sprintf("t.%[1]s = NEW.%[1]s", pg.Ident(name)) })
		return fmt.Sprintf(`
		  IF %s AND EXISTS (SELECT FROM %s t WHERE %s AND %s) AND NOT bucketshift.accounts_for_orphans(%s) THEN
		    RAISE foreign_key_violation USING MESSAGE = %s, DETAIL = 'It names ' || ROW(%s)::text || '.',
		      HINT = 'Write its parent in the same transaction or before, on the shard that owns the bucket. If that is gone, begin with bucketshift.enter().';
		  END IF;`, link.Dangles("NEW"), t.From(), same, link.Refers("t"), pg.Literal(link.Parent.Name.SQL()),
			orphanProblem(t, link), schema.Select("NEW", t.Named(link.Columns)))
	})
	return function{definer: true, volatile: true, body: fmt.Sprintf(`
		#variable_conflict use_variable
		DECLARE bucketshift_new text COLLATE "C";
		BEGIN
		  IF TG_OP = 'UPDATE' AND NOT %s THEN
		    RETURN NULL;
		  END IF;
		  bucketshift_new := %s;
		  IF bucketshift_new IS NOT NULL THEN
		    IF (%s) IS NOT TRUE THEN
		      PERFORM bucketshift.enter(bucketshift_new);
		    END IF;
		    RETURN NULL;
		  ELSIF %s IS NOT NULL THEN
		    RETURN NULL;
		  END IF;%s
		  RETURN NULL;
		END`, rebucketed(t), tenancy.KeyOf(t, "NEW"), tenancy.KeyIn(t, "bucketshift_new").In(entered), entered, checks)}
}

func orphanProblem(t *schema.Table, link *schema.ForeignKey) string {
	return pg.Literal(fmt.Sprintf("a row of %s follows a row of %s that this shard lacks", t, link.Parent))
}

// awayTriggers lists what a home table needs on another shard, where a write would halt the subscription or be overwritten.
func awayTriggers(t *schema.Table) []trigger {
	return []trigger{{name: GuardTrigger, events: "INSERT OR UPDATE OR DELETE", when: "true", originOnly: true, function: function{body: fmt.Sprintf(`
		BEGIN
		  RAISE object_not_in_prerequisite_state USING MESSAGE = %s, HINT = 'A subscription brings its rows to this shard.';
		END`, pg.Literal(fmt.Sprintf("%s is written only on its home, %s", t, t.Home)))}}}
}
