package whole

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// database has a shop in public and another in billing, on s0. It is before init.
func database(t *testing.T, config string) *pgtest.Cluster {
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, BucketBy: "tables", Config: "max_pause = '20s'\n" + config})
	c.DB("s0").Exec(shop + stock)
	signUp(c.DB("s0"), "billing")
	return c
}

func TestADatabaseMovesToAnEmptyOneAndBack(t *testing.T) {
	t.Parallel()
	c := database(t, "")
	c.Must("init")
	c.Must("check")
	writers := []*writer{startWriter(t, c, "public"), startWriter(t, c, "billing")}
	c.Move("all", "s1")
	wantAlike(t, c)
	c.DB("s1").Want("SELECT nextval('billing.invoice_numbers'), (TABLE first_customer)", "778|1")
	c.Must("rollback", "all")
	for _, w := range writers {
		w.judge(c.DB("s0"))
	}
	c.Must("cleanup", "all", "--now")
	c.DB("s1").Want("SELECT count(*) FROM orders", "0")
}

func TestChosenTablesMoveAndTheOthersStay(t *testing.T) {
	t.Parallel()
	const rest = "[buckets]\nbilling = ['billing.*']\nshop = ['customers', 'orders', 'history', 'public.event*']\n"
	c := database(t, rest+"again = 'billing.orders'\n")
	c.Run("init").Expect(refusal.Usage, "billing.orders is in two buckets")
	c.Configure(rest + "other = ['Orders']\n")
	c.Run("init").Expect(refusal.Usage, `"Orders"`, "matches no table")
	c.Configure("max_pause = '20s'\n" + rest)
	c.Must("init")
	c.Run("move", "billing", "--to", "s1").Expect(refusal.Refused, "billing.status", "init --copy-schema")
	c.Must("init", "--copy-schema")
	moving, staying := startWriter(t, c, "billing"), startWriter(t, c, "public")

	c.DB("s1").Exec("CREATE INDEX mine ON billing.history (at)")
	c.Run("move", "billing", "--to", "s1").Expect(refusal.Refused, "billing.mine")
	c.DB("s1").Exec("DROP INDEX billing.mine")
	c.Move("billing", "s1")
	wantAlike(t, c, schemaFlag("billing"))
	c.Must("cleanup", "billing", "--now")
	moving.judge(c.DB("s1"))
	staying.judge(c.DB("s0"))
	c.DB("s1").WantCode("INSERT INTO public.history DEFAULT VALUES", "BS005")
}
