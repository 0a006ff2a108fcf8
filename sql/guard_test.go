package sql_test

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/sql"
)

// shadows has a namesake that fails for each of the guard's types, and for every function and operator on them.
const shadows = `
	CREATE SCHEMA shadow;
	GRANT USAGE ON SCHEMA shadow TO PUBLIC;
	DO $$
	DECLARE
	  plain oidvector := (SELECT array_to_string('{text, name, int4, int8, bool, bytea, float8, timestamptz, pg_lsn}'::regtype[]::oid[], ' ')::oidvector);
	  r record;
	BEGIN
	  FOR r IN SELECT oid, proname, oidvectortypes(proargtypes) AS arguments, prorettype::regtype AS result FROM pg_proc
	            WHERE pronamespace = 'pg_catalog'::regnamespace AND prokind = 'f' AND proargtypes::oid[] <@ plain::oid[]
	              AND (prorettype = ANY (plain) OR prorettype = 'void'::regtype) LOOP
	    EXECUTE format('CREATE FUNCTION shadow.%I(%s) RETURNS %s LANGUAGE plpgsql AS %L', r.proname, r.arguments, r.result, 'BEGIN RAISE ''shadowed''; END');
	  END LOOP;
	  FOR r IN SELECT oprname, oprleft::regtype, oprright::regtype, proname FROM pg_operator JOIN pg_proc p ON p.oid = oprcode
	            WHERE oprleft = ANY (plain) AND oprright = ANY (plain) AND oprresult = ANY (plain) LOOP
	    EXECUTE format('CREATE OPERATOR shadow.%s (LEFTARG = %s, RIGHTARG = %s, FUNCTION = shadow.%I)', r.oprname, r.oprleft, r.oprright, r.proname);
	  END LOOP;
	  FOR r IN SELECT typname FROM pg_type WHERE oid = ANY (plain) LOOP
	    EXECUTE format('CREATE DOMAIN shadow.%I AS pg_catalog.%1$I CHECK (false)', r.typname);
	  END LOOP;
	END $$`

// enter and enter_read have their owner's rights, and set no search_path.
func TestEnterUsesNothingFromItsCallersSearchPath(t *testing.T) {
	db := pgtest.NewDB(t)
	if err := sql.Install(t.Context(), db.Connect(), identity); err != nil {
		t.Fatal(err)
	}
	db.Exec(shadows)
	db.Exec(`INSERT INTO bucketshift.guard (bucket, state, owner, epoch) VALUES ('1', 'ACTIVE', 's0', 7), ('2', 'MIGRATING', 's0', 7), ('3', 'MOVED', 's1', 7)`)
	db.Exec(`INSERT INTO bucketshift.guard (bucket, state, owner, move_id) VALUES ('5', 'MIGRATING', 's0', 1)`) // its messages are signed
	conn := db.Connect()
	// pg_monitor stands for a role with no right to the guard's table.
	if _, err := conn.Exec(t.Context(), "SET ROLE pg_monitor; SET search_path = shadow, pg_catalog"); err != nil {
		t.Fatal(err)
	}
	for statement, want := range map[string]string{
		"SELECT current_setting('work_mem')": "P0001", // the shadows work
		"SELECT 1 = 1":                       "P0001",
		"SELECT bucketshift.enter('01')":     "",
		"SELECT bucketshift.enter('1', 7)":   "",
		"SELECT bucketshift.enter('1', 6)":   "BS001",
		"SELECT bucketshift.enter('2')":      "",
		"SELECT bucketshift.enter('3')":      "BS002",
		"SELECT bucketshift.enter('4')":      "BS005",
		"SELECT bucketshift.enter('5')":      "",
		"SELECT bucketshift.enter(NULL)":     "22004",
		"SELECT bucketshift.admit('1', 7)":   "42501",

		"SELECT bucketshift.enter_read('01')": "",
		"SELECT bucketshift.enter_read('2')":  "",
		"SELECT bucketshift.enter_read('3')":  "BS002",
		"SELECT bucketshift.enter_read('4')":  "BS005",
		"SELECT bucketshift.enter_read(NULL)": "22004",
		"SELECT bucketshift.admit_read('1')":  "42501",
	} {
		if _, err := conn.Exec(t.Context(), statement); outcome(err) != want {
			t.Errorf("%s: got %v, want SQLSTATE %q", statement, err, want)
		}
	}
}

// outcome is an error's SQLSTATE, its text if it has none, or empty if there is no error.
func outcome(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	} else if err != nil {
		return err.Error()
	}
	return ""
}

// Each call of a function costs every writer of a moving tenant, so enter calls none unless it has to delay or refuse.
func TestEnterAdmitsToAMovingBucketByItself(t *testing.T) {
	for by, bucket := range map[keyspace.By]string{keyspace.ByValue: "1", keyspace.ByRange: "..", keyspace.ByHash: ".."} {
		t.Run(by.String(), func(t *testing.T) {
			db, id := pgtest.NewDB(t), identity
			id.Space.By = by
			if err := sql.Install(t.Context(), db.Connect(), id); err != nil {
				t.Fatal(err)
			}
			db.Exec(shadows)
			db.Exec(`INSERT INTO bucketshift.guard (bucket, state, owner, epoch, move_id) VALUES ($1, 'MIGRATING', 's0', 7, 5)`, bucket)
			const mark = "INSERT INTO bucketshift.mark SELECT bucket, "
			const promoted, reviewed = "; UPDATE bucketshift.signing SET unhindered_since = '2000-01-01'", "; SELECT bucketshift.review_hindrances()"
			for _, test := range []struct{ name, setup, epoch, want string }{
				{"moving", "", "NULL", "alone"},
				{"at its epoch", "", "7", "alone"},
				{"at another epoch", "", "6", "BS001"},
				{"frozen", "UPDATE bucketshift.guard SET frozen = true", "NULL", "BS003"},
				{"marked", mark + "5, bucketshift.timeline() FROM bucketshift.guard", "NULL", "alone"},
				{"promoted", "SELECT" + promoted, "NULL", "by admit"},
				{"in doubt", mark + "5, 99 FROM bucketshift.guard" + promoted, "NULL", "BS003"},
				{"in doubt, with a driver", mark + "5, 99 FROM bucketshift.guard" + promoted + reviewed, "NULL", "BS003"},
				{"marked by an earlier move", mark + "4, 99 FROM bucketshift.guard" + promoted + reviewed, "NULL", "alone"},
				{"throttled", "INSERT INTO bucketshift.throttle VALUES (1, 'infinity', 5)" + reviewed, "NULL", "delayed"},
				{"beside a throttled move", "INSERT INTO bucketshift.throttle VALUES (1, 'infinity', 4)" + reviewed, "NULL", "by admit"},
				{"no longer throttled", "INSERT INTO bucketshift.throttle VALUES (1, '-infinity', 5)" + promoted + reviewed, "NULL", "alone"},
			} {
				var got string
				conn := db.Connect()
				_, err := conn.Exec(t.Context(), "BEGIN;"+test.setup+`;
					SET LOCAL track_functions = 'all'; SET LOCAL search_path = shadow, pg_catalog;
					SELECT bucketshift.enter('1', `+test.epoch+`); RESET search_path`)
				if err == nil {
					err = conn.QueryRow(t.Context(), `
						SELECT CASE WHEN current_setting('bucketshift.delayed', true) = 'on' THEN 'delayed'
						            WHEN 'admit' = ANY (called) THEN 'by admit'
						            WHEN called = '{enter}' AND pg_current_xact_id_if_assigned() IS NOT NULL THEN 'alone'
						            ELSE called::text END
						  FROM (SELECT array_agg(funcname) FROM pg_stat_xact_user_functions) f(called)`).Scan(&got)
				}
				if got += outcome(err); got != test.want {
					t.Errorf("%s: got %s (%v), want %s", test.name, got, err, test.want)
				}
				_, _ = conn.Exec(t.Context(), "ROLLBACK") // if that fails, so does the next case
			}
		})
	}
}
