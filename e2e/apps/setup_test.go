package apps

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// list writes the shop's configuration with just these shards, in this order.
func list(t *testing.T, c *pgtest.Cluster, shards ...string) {
	t.Helper()
	text := "bucket_column = \"bucket\"\n" + patientPause + shopRules + "[shards]\n"
	for _, name := range shards {
		text += fmt.Sprintf("%s = %q\n", name, c.DB(name).URL)
	}
	must(t, os.WriteFile(c.ConfigPath, []byte(text), 0o600))
}

var restrictKey = regexp.MustCompile(`(?m)^\\(un)?restrict .*$`)

func dump(db *pgtest.DB) string {
	return restrictKey.ReplaceAllString(db.Tool("", "pg_dump", "--schema-only", db.URL), "")
}

func TestCopySchemaPreparesAnEmptyShard(t *testing.T) {
	t.Parallel()
	c := newShop(t, "s0", "s1")
	s0, s1 := c.DB("s0"), c.DB("s1")
	s0.Exec(`CREATE ROLE reader; GRANT SELECT ON orders TO reader; COMMENT ON TABLE orders IS 'Bestellübersicht'`)
	c.Must("init")
	check(c, toS1...).one(t, "error", "s1", "is missing on s1; the same goes for table public.orders")
	s0.Exec(`CREATE VIEW own_orders AS SELECT * FROM orders WHERE bucketshift.owns(bucket::text)`)

	c.Run("init", "--copy-schema").Expect(refusal.Refused, "role reader does not exist", "CREATE ROLE reader")
	s1.Want(`SELECT to_regclass('orders')`, "")
	s1.Exec(`CREATE ROLE reader`)
	c.Must("init", "--copy-schema")
	c.Init("--copy-schema")
	s1.Want(`SELECT count(*), has_table_privilege('reader', 'orders', 'SELECT'), obj_description('orders'::regclass) FROM orders`, "0|t|Bestellübersicht")
	c.Move("42", "s1")
	s1.Want(`SELECT count(*) FROM own_orders`, "20")
}

func TestShardAddedLaterIsEnforcedAndInterleaved(t *testing.T) {
	t.Parallel()
	c := newShop(t, "s0", "s1", "a2")
	c.DB("s0").Exec(`CREATE SEQUENCE countdown INCREMENT -1 MINVALUE 1 MAXVALUE 1000000; ALTER TABLE orders ADD ticket bigint UNIQUE DEFAULT nextval('countdown')`)
	// Every number that each sequence has issued, on any shard.
	issued := map[string][]string{"orders_id_seq": nil, "lines_id_seq": nil, "countdown": c.DB("s0").Query(`SELECT ticket FROM orders`)}
	issued["orders_id_seq"] = c.DB("s0").Query(`SELECT generate_series(1, 5000)`)
	issued["lines_id_seq"] = slices.Clone(issued["orders_id_seq"])
	draw := func(shards ...string) {
		for sequence := range issued {
			for _, shard := range shards {
				for _, id := range c.DB(shard).Query(`SELECT nextval($1) FROM generate_series(1, 600)`, sequence) {
					if slices.Contains(issued[sequence], id) {
						t.Fatalf("%s on %s issues %s again", sequence, shard, id)
					}
					issued[sequence] = append(issued[sequence], id)
				}
			}
		}
	}
	list(t, c, "s0", "s1")
	c.Run("init", "--interleave-sequences", "1").Expect(refusal.Usage, "no room for 2 shards")
	c.Must("init", "--copy-schema", "--interleave-sequences", "4")
	c.Must("enforce", "on")
	draw("s0", "s1")

	const states = `SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = 'public' ORDER BY 1`
	before := c.DB("s1").Value(states)
	list(t, c, "a2", "s0", "s1")
	c.Must("init", "--copy-schema")
	report := check(c)
	report.about("enforce").none(t)
	if len(report.about("sequences overlap")) == 0 {
		t.Errorf("check does not refuse the new shard's sequences:\n%s", report)
	}
	c.Must("init", "--interleave-sequences", "4")
	c.DB("s1").Want(states, before)
	check(c).about("sequences overlap").none(t)
	draw("a2", "s0", "s1")

	c.DB("a2").WantCode(`INSERT INTO orders (bucket) VALUES (42)`, "BS005")
	c.Move("42", "a2")
	c.DB("a2").Exec(`INSERT INTO orders (bucket) VALUES (42)`)
	draw("a2", "s0", "s1")
}

func TestUninstallLeavesNoTrace(t *testing.T) {
	t.Parallel()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Catalog: true, Config: patientPause + shopRules})
	s0 := c.DB("s0")
	c.ExecAll(shopTables)
	s0.Exec(shopRows)
	c.Init() // interleaving is for good
	c.Must("uninstall")
	before := map[string]string{}
	for _, name := range []string{"s0", "s1", "catalog"} {
		before[name] = dump(c.DB(name))
	}
	c.Init()
	c.Must("enforce", "on")

	c.StartMoveAt(hook.Copied, "42", "s1").Kill()
	c.Run("uninstall").Expect(refusal.Refused, "the move of bucket 42 is in progress", "cancel 42")
	c.Move("42", "s1")

	for _, view := range []string{"SELECT bucketshift.owns('1')", "TABLE bucketshift.route"} {
		c.DB("s1").Exec("CREATE VIEW mine AS " + view)
		c.Run("uninstall").Expect(refusal.Refused, "view mine on s1")
		c.DB("s1").Exec("DROP VIEW mine")
	}
	s0.WantCode(`DELETE FROM orders WHERE id = 4201`, "BS002") // a refusal has removed nothing

	s0.Exec("CREATE PUBLICATION " + string(decoder.LookSlot(s0.Value(`SELECT cluster FROM bucketshift.shard`)))) // as a killed plan leaves it
	c.Run("uninstall").Expect(refusal.Done, "the old copy of bucket 42 stays on s0")
	c.Must("uninstall")
	c.AssertNoLeftovers()
	for name, was := range before {
		if now := dump(c.DB(name)); now != was {
			t.Errorf("%s was:\n%s\nand is:\n%s", name, was, now)
		}
	}
	c.DB("s1").Want(`SELECT count(*) FROM marks`, "20")
}

func TestCopySchemaBesideAnExtensionsOwnObjects(t *testing.T) {
	t.Parallel()
	c := newShop(t, "s0", "s1")
	s0, s1 := c.DB("s0"), c.DB("s1")
	// As PostGIS and pg_partman are installed: in a schema made for them, and with a table of their own.
	c.ExecAll(`CREATE SCHEMA "Geo"; COMMENT ON SCHEMA "Geo" IS 'maps'; CREATE EXTENSION hstore SCHEMA "Geo";
		CREATE TABLE "Geo".systems AS SELECT 4326 AS id; ALTER EXTENSION hstore ADD TABLE "Geo".systems`)
	s0.Exec(`CREATE SCHEMA reports; CREATE MATERIALIZED VIEW reports.totals AS SELECT count(*) FROM orders`)
	s1.Exec(`CREATE TABLE leftover ()`)
	c.Run("init", "--copy-schema").Expect(refusal.Refused, "s1", "public.leftover")
	s1.Exec(`DROP TABLE leftover`)
	c.Init("--copy-schema").Expect(refusal.Done, "REFRESH MATERIALIZED VIEW reports.totals;")
	check(c, toS1...).about("systems").none(t)
	c.Move("42", "s1")
	s1.Want(`REFRESH MATERIALIZED VIEW reports.totals; TABLE reports.totals`, "20")
}
