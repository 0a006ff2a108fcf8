package home

import (
	"fmt"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// A table that has changed its home refuses writes everywhere else, whether or not enforce is on: applications that have yet to
// learn of the change would otherwise write rows that reach no other shard. The triggers do not fire for a subscription.
const (
	// rowTrigger is inherited by partitions.
	rowTrigger = "zz_bucketshift_home"
	// statementTrigger also sees TRUNCATE, and an UPDATE of a row that has not arrived. It lets a cascade that finds no row pass.
	statementTrigger = rowTrigger + "_statement"
)

// The function has the prefix of enforce's, so that init --copy-schema and uninstall treat it as one of those.
const triggerFunction = `
	CREATE OR REPLACE FUNCTION bucketshift.enforce_home() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
	  RAISE object_not_in_prerequisite_state USING MESSAGE = TG_ARGV[0],
	    HINT = 'A subscription brings its rows to this shard. While bucketshift init hands the table over, the new home refuses too.';
	END $$;
	GRANT EXECUTE ON FUNCTION bucketshift.enforce_home() TO PUBLIC;`

// blockWrites waits for the table's writers, and for none of its readers.
func blockWrites(t *schema.Table) string {
	return fmt.Sprintf(`
		CREATE OR REPLACE TRIGGER %[1]s BEFORE INSERT OR UPDATE OR DELETE ON %[3]s
		  FOR EACH ROW EXECUTE FUNCTION bucketshift.enforce_home(%[4]s);
		CREATE OR REPLACE TRIGGER %[2]s BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %[3]s
		  FOR EACH STATEMENT WHEN (pg_trigger_depth() = 0) EXECUTE FUNCTION bucketshift.enforce_home(%[4]s);`,
		rowTrigger, statementTrigger, t.Name.SQL(), pg.Literal(fmt.Sprintf("%s is written only on its home, %s", t, t.Home)))
}

// allowWrites lets writers in. Unlike dropTriggers it does not wait for readers.
func allowWrites(table schema.Name) string {
	return fmt.Sprintf("ALTER TABLE %s DISABLE TRIGGER %s, DISABLE TRIGGER %s;", table.SQL(), rowTrigger, statementTrigger)
}

func dropTriggers(table schema.Name) string {
	return fmt.Sprintf("DROP TRIGGER IF EXISTS %[2]s ON %[1]s; DROP TRIGGER IF EXISTS %[3]s ON %[1]s;", table.SQL(), rowTrigger, statementTrigger)
}
