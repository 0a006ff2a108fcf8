package whole

import "testing"

func TestTheNameOfADroppedSchemaCanGoBackToTheDefaultShard(t *testing.T) {
	t.Parallel()
	c := tenants(t, "", "a", "b")
	c.Must("init")
	c.Move("a", "s1")
	c.Must("cleanup", "a", "--now")
	for _, shard := range []string{"s0", "s1"} {
		c.DB(shard).Exec("DROP SCHEMA IF EXISTS a CASCADE")
	}
	c.Move("a", "s0")
	c.Must("cleanup", "a", "--now")

	c.DB("s0").Exec("CREATE SCHEMA a; CREATE TABLE a.notes (id int PRIMARY KEY)")
	c.DB("s0").Exec("BEGIN; SELECT bucketshift.enter('a'); INSERT INTO a.notes VALUES (1); COMMIT")
	c.Move("a", "s1")
	if got := c.DB("s1").Value("SELECT count(*) FROM a.notes"); got != "1" {
		t.Errorf("the new tenant has %s rows on s1", got)
	}
}
