package intervals

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/client"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

func TestEnterLooksAgainAfterASplit(t *testing.T) {
	t.Parallel()
	r := newRig(t, keyspace.ByRange, "s0")
	db, ctx := r.DB("s0"), t.Context()
	for n, c := range []struct {
		level pgx.TxIsoLevel
		code  string
	}{{pgx.ReadCommitted, ""}, {pgx.RepeatableRead, "40001"}, {pgx.Serializable, "40001"}} {
		old, at := r.look()[n].name, 1000*(n+1)
		split, err := db.Connect().Begin(ctx)
		must(t, err)
		_, err = split.Exec(ctx, `SELECT bucketshift.retile(ARRAY[$1], ARRAY[$2::bigint], '{0}', ARRAY[$1 || $3::text, $3 || '..'], 1000)`, old, n+1, strconv.Itoa(at))
		must(t, err)
		writer, err := db.Connect().BeginTx(ctx, pgx.TxOptions{IsoLevel: c.level})
		must(t, err)
		entered := make(chan error)
		go func() {
			_, err := writer.Exec(ctx, "SELECT bucketshift.enter('999999')")
			entered <- err
		}()
		db.Await("the writer to queue", "SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
		must(t, split.Commit(ctx))
		if err := <-entered; pg.Code(err) != c.code {
			t.Fatalf("%s: got %v, want SQLSTATE %q", c.level, err, c.code)
		}
		if c.code == "" { // it must hold the lock of the half
			r.Run("freeze", fmt.Sprint(at, ".."), "--timeout", "500ms").Expect(refusal.Refused, "gave up")
			r.Run("merge", fmt.Sprint("..", at), fmt.Sprint(at, ".."), "--timeout", "500ms").Expect(refusal.Refused, "a long transaction")
		}
		must(t, writer.Rollback(ctx))
	}
	db.WantCode("SELECT bucketshift.enter('5', 1)", "BS001")
	db.WantCode("SELECT bucketshift.enter(NULL)", "22004")
	if xid := db.Query("BEGIN; SELECT bucketshift.enter('5'); SELECT pg_current_xact_id_if_assigned() IS NULL; COMMIT"); !slices.Equal(xid, []string{"2", "t"}) {
		t.Errorf("enter has written, or has another epoch: %v", xid)
	}
}

func TestEnforceGuardsEachIntervalOfAStatement(t *testing.T) {
	t.Parallel()
	r := newRig(t, keyspace.ByRange, "s0", "s1")
	db := r.DB("s0")
	r.Must("enforce", "on")
	r.Must("move", "500000..600000", "--to", "s1")
	r.Must("freeze", "600000..")
	db.Exec("CREATE ROLE app; GRANT ALL ON items TO app")
	t.Cleanup(func() { db.Exec("DROP OWNED BY app; DROP ROLE app") })
	for statement, code := range map[string]string{
		"UPDATE items SET val = 1 WHERE item_id < 500000":                                   "",
		"UPDATE items SET val = 2 WHERE item_id < 500001":                                   "BS002",
		"UPDATE items SET item_id = 500001 WHERE item_id = 1000":                            "BS002",
		"SELECT bucketshift.enter('1'); INSERT INTO items VALUES (1, 0, 0), (500001, 0, 0)": "BS002",
		"INSERT INTO items VALUES (2, 0, 0); DELETE FROM items WHERE item_id = 700000":      "BS003",
	} {
		db.WantCode("SET ROLE app; "+statement, code)
	}
	calls := db.Query(`SET track_functions = 'pl'; BEGIN; UPDATE items SET val = 3 WHERE item_id < 500000;
		SELECT calls FROM pg_stat_xact_user_functions WHERE funcname = 'enter'; COMMIT`)
	if !slices.Equal(calls, []string{"1"}) {
		t.Errorf("500 rows of one interval called enter %v times", calls)
	}
}

func TestAClientCachesIntervalsAndNeedsOneRedirect(t *testing.T) {
	t.Parallel()
	r := newRig(t, keyspace.ByHash, "s0", "s1")
	for _, catalog := range []string{r.DB("catalog").URL, ""} {
		var reasons []client.Reason
		router := r.Client(func(c *client.Config) {
			c.Catalog, c.DisableListen, c.MaxRoutes = catalog, true, 4
			c.OnRetry = func(_ context.Context, retry client.Retry) { reasons = append(reasons, retry.Reason) }
		})
		write := func(after string, want ...client.Reason) {
			t.Helper()
			reasons = nil
			for key := range 100 {
				must(t, router.Write(t.Context(), strconv.Itoa(key), func(pgx.Tx) error { return nil }))
			}
			if !slices.Equal(reasons, want) {
				t.Errorf("100 keys after %s met %v, want %v", after, reasons, want)
			}
		}
		write("the start")
		r.Must("split", "..", "--at", "32768")
		write("a split", client.StaleEpoch, client.StaleEpoch)
		r.Must("merge", "..32768", "32768..")
		write("a merge", client.StaleEpoch)
		r.Must("move", "..", "--to", map[bool]string{true: "s0", false: "s1"}[catalog == ""])
		r.Must("split", "..", "--at", "1") // the former owner knows nothing of this
		write("a move and a split", client.Moved)

		r.ExecAll("ALTER FUNCTION bucketshift.locate RENAME TO gone; ALTER FUNCTION bucketshift.enter_read RENAME TO gone_too")
		for key := 1000; key < 1100; key++ {
			if _, err := router.Route(t.Context(), strconv.Itoa(key)); err != nil {
				t.Fatalf("a key that is new to the client was not in its cache: %v", err)
			}
		}
		r.ExecAll("ALTER FUNCTION bucketshift.gone RENAME TO locate; ALTER FUNCTION bucketshift.gone_too RENAME TO enter_read")
		r.Must("merge", "..1", "1..")
	}
}

func TestASplitThatIsKilledCanBeRunAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, keyspace.ByRange, "s0", "s1")
	split := r.StartAt(hook.AfterSplit, "split", "..", "--at", "5")
	split.Kill()
	r.Must("split", "..", "--at", "5")
	r.want("..5 s0, 5.. s0")

	// A move begins after the split has read the guard, and a split after a move was recorded.
	split = r.StartAt(hook.BeforeSplit, "split", "5..", "--at", "9")
	late := r.StartAt(hook.BeforeSplit, "split", "..5", "--at", "2")
	r.Hold("5..", "s1")
	split.Release(hook.BeforeSplit)
	split.Wait().Expect(refusal.Refused, "is being moved")
	move := r.StartMoveAt(hook.Recorded, "..5", "s1")
	late.Release(hook.BeforeSplit)
	late.Wait().Expect(refusal.Done)
	move.Release(hook.Recorded)
	move.Wait().Expect(refusal.Refused, "split or merged before its move began")
	r.Must("cancel", "5..")
	r.want("..2 s0, 2..5 s0, 5.. s0")
	r.AssertNoLeftovers()
}
