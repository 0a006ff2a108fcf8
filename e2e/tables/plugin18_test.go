//go:build postgres18

package tables

import (
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestPluginListOf18(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: "max_pause = \"60s\"\n"})
	s0 := c.DB("s0")
	c.ExecAll(`CREATE ROLE mover LOGIN REPLICATION; GRANT CREATE ON DATABASE app TO mover; GRANT SET ON PARAMETER session_replication_role TO mover;
		CREATE TABLE notes (bucket int PRIMARY KEY); ALTER TABLE notes OWNER TO mover`)
	s0.Exec("INSERT INTO notes VALUES (1)")
	s0.Restart(localpg.Settings{"output_plugin_libraries": "test_decoding"})
	c.ConnectAs("mover")
	c.Must("init")
	// The role may not read the setting at first.
	refused := c.Run("move", "1", "--to", "s1").Expect(refusal.Refused, "does not list pgoutput")
	s0.Exec("GRANT pg_read_all_settings TO mover")
	c.Run("check").Expect(refusal.Refused, "does not list pgoutput", "ALTER ROLE mover SET output_plugin_libraries")
	_, remedy, _ := strings.Cut(refused.Stderr, "remedy: ")
	statement, _, _ := strings.Cut(remedy, "\n")
	s0.Exec(statement)
	c.Must("check")
	c.Move("1", "s1")
}
