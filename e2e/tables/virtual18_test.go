//go:build postgres18

package tables

import (
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestAGeneratedColumnInMidMoveFailsNoUpdate(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: `max_pause = "20s"`})
	s0, s1 := c.DB("s0"), c.DB("s1")
	c.ExecAll(`
		CREATE ROLE app; CREATE TABLE hits (bucket int NOT NULL, n int); ALTER TABLE hits REPLICA IDENTITY FULL; ALTER TABLE hits OWNER TO app`)
	s0.Exec(`INSERT INTO hits VALUES (1, 0), (2, 0)`)
	s1.Exec(`INSERT INTO hits VALUES (3, 0)`)
	c.Must("init")
	c.Hold("1", "s1").Kill()
	for _, kind := range []string{"STORED", "VIRTUAL"} {
		c.ExecAll(`SET ROLE app; ALTER TABLE hits ADD is_` + kind + ` int GENERATED ALWAYS AS (n * 2) ` + kind)
		s0.Exec(`SELECT bucketshift.enter('1'), bucketshift.enter('2'); UPDATE hits SET n = n + 1`)
		s1.Exec(`SELECT bucketshift.enter('3'); UPDATE hits SET n = n + 1 WHERE bucket = 3`)
	}
	// The stream has missed the last UPDATE, and the move brings it all the same.
	c.ExecAll(`ALTER TABLE hits DROP is_virtual`)
	c.Must("cutover", "1")
	wantRows(t, "the target", s1.Query(`SELECT * FROM hits ORDER BY 1`), []string{"1|2|4", "3|2|4"})
	c.AssertNoLeftovers()
	for _, db := range []*pgtest.DB{s0, s1} {
		wantRows(t, "the event triggers", db.Query(`SELECT evtname FROM pg_event_trigger`), nil)
	}
}

func TestAGeneratedColumnInMidMoveIsRuledOutWithoutASuperuser(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}})
	c.ExecAll(`
		CREATE ROLE mover LOGIN REPLICATION; GRANT CREATE ON DATABASE app TO mover; GRANT SET ON PARAMETER session_replication_role TO mover;
		CREATE TABLE hits (bucket int NOT NULL, n int); ALTER TABLE hits REPLICA IDENTITY FULL; ALTER TABLE hits OWNER TO mover`)
	c.DB("s0").Exec(`INSERT INTO hits VALUES (1, 0), (2, 0)`)
	c.ConnectAs("mover")
	c.Must("init")
	refused := c.Run("move", "1", "--to", "s1").Expect(refusal.Refused, "would fail every UPDATE")
	_, remedy, _ := strings.Cut(refused.Stderr, "remedy: ")
	c.Configure(strings.Join(strings.SplitN(remedy, "\n", 3)[:2], "\n") + "\nmax_pause = \"20s\"")
	c.Move("1", "s1")
	wantRows(t, "the target", c.DB("s1").Query(`SELECT * FROM hits`), []string{"1|0"})
}
