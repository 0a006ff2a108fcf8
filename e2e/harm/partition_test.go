package harm

import (
	"testing"
)

// A partition inherits its parent's unique index, and not the replica identity. If it is published like that, every UPDATE of it fails.
func TestNewPartitionWithoutAnIdentityFailsNoWriter(t *testing.T) {
	t.Parallel()
	const (
		tables = `
			CREATE TABLE hits (bucket int NOT NULL, id int NOT NULL, day int NOT NULL, n int) PARTITION BY LIST (day);
			CREATE UNIQUE INDEX hits_key ON hits (bucket, id, day);
			CREATE TABLE hits_monday PARTITION OF hits FOR VALUES IN (1);
			ALTER TABLE hits REPLICA IDENTITY USING INDEX hits_key;
			ALTER TABLE hits_monday REPLICA IDENTITY USING INDEX hits_monday_bucket_id_day_idx`
		writes = `SELECT bucketshift.enter($1);
			INSERT INTO hits VALUES ($1, 2, 2, 0), ($1, 3, 2, 0);
			UPDATE hits SET n = n + 1 WHERE bucket = $1;
			DELETE FROM hits WHERE bucket = $1 AND id = 3`
	)
	for name, driven := range map[string]bool{"driven": true, "with no driver": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := withTables(t, "", tables, "INSERT INTO hits VALUES (42, 1, 1, 0), (7, 1, 1, 0)")
			c.Must("assign", "9", "s1")
			move := c.Hold(bucket, "s1")
			if !driven {
				move.Kill()
			}
			c.ExecAll("CREATE TABLE hits_tuesday PARTITION OF hits FOR VALUES IN (2)")
			c.DB("s0").Exec(writes, "7")
			c.DB("s1").Exec(writes, "9")
			c.DB("s0").Exec(writes, bucket)

			c.Must("cutover", bucket)
			for _, shard := range []string{"s0", "s1"} {
				c.DB(shard).Want("SELECT relreplident FROM pg_class WHERE relname = 'hits_tuesday'", "i")
			}
			c.DB("s1").Want("SELECT * FROM hits ORDER BY bucket, id", "9|2|2|1\n42|1|1|1\n42|2|2|1")
			c.AssertNoLeftovers()
		})
	}
}
