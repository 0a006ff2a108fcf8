package failover

import (
	"fmt"
	"os"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

const countSlots = "SELECT count(*) FROM pg_replication_slots"

// switchOverUnder leaves a move without a driver, and its slot on a server that is stopped and will be a standby.
func (r *rig) switchOverUnder(bucket, shard string) (demoted *pgtest.DB) {
	r.Hold(bucket, "s1").Kill()
	r.SwitchOver(shard)
	return r.Spare(shard)
}

func (r *rig) awaitNoDriver() {
	r.DB("catalog").Await("the lease to end", "SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE starts_with(application_name, 'bucketshift lease'))")
}

func TestRecoverDropsTheSlotThatARestoreReturnsToAStoppedMove(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Options{Catalog: true})
	source := r.DB("s0")
	r.Hold("1", "s1").Kill()
	files := source.ColdCopy()
	r.DB("s1").Exec("ALTER TABLE bucketshift.checkpoint ADD CONSTRAINT broken CHECK (false) NOT VALID")
	r.Run("cutover", "1").Expect(refusal.Refused, "broken", "bucketshift cancel 1")
	r.DB("s1").Exec("ALTER TABLE bucketshift.checkpoint DROP CONSTRAINT broken")
	source.Restore(files)
	if source.Int(countSlots) != 1 {
		t.Fatal("the restore has not brought the slot back")
	}
	r.awaitNoDriver()
	r.Must("recover")
	if source.Int(countSlots) != 0 {
		t.Error("the slot of a move that has stopped retains WAL")
	}
	r.Must("move", "1", "--to", "s1")
	r.wantItems("s1", seedRows, "1")
}

func TestSlotsGoFromADemotedServer(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Options{}, "s0", "s1")
	want := func(demoted *pgtest.DB, slots int64, after string) {
		t.Helper()
		if got := demoted.Int(countSlots + " WHERE slot_name <> 'theirs'"); got != slots {
			t.Fatalf("after %s the demoted server has %d of our slots, want %d", after, got, slots)
		}
	}
	r.Hold("1", "s1").Kill()
	r.DB("s0").Exec("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')")
	r.SwitchOver("s0")
	first := r.Spare("s0")
	first.Restart()
	want(first, 1, "the switchover")
	r.DB("s0").Exec("SELECT pg_replication_origin_create('bucketshift_1')") // as a connection to the old primary leaves it
	r.Must("recover")
	want(first, 0, "recover")
	if first.Int(countSlots) != 1 || r.DB("s0").Int("SELECT count(*) FROM pg_replication_origin") != 0 {
		t.Error("recover has dropped another's slot, or kept an origin of ours")
	}
	first.Exec("SELECT pg_drop_replication_slot('theirs')")

	demoted := r.switchOverUnder("1", "s1")
	demoted.Restart()
	want(demoted, 1, "the switchover")
	r.Must("cutover", "1")
	want(demoted, 0, "the end of the move")

	// Here only the standby setting leads to it.
	demoted = r.switchOverUnder("2", "s0")
	demoted.Restart()
	r.SetURL("s0", r.DB("s0").URL)
	r.Configure(fmt.Sprintf("[standbys]\ns0 = %q\n", demoted.URL))
	serve := r.StartServe()
	demoted.Await("serve to drop the slot", "SELECT ("+countSlots+") = 0")
	serve.Kill()
	r.Configure("")
	r.SetURL("s0", r.URL("s0"))

	// A server that is down at first keeps its slot until uninstall is run again.
	demoted = r.switchOverUnder("2", "s1")
	r.Must("cancel", "2")
	r.Must("uninstall").Expect(refusal.Done, demoted.Server.Addr()+" of s1 does not answer", "run again: bucketshift uninstall")
	demoted.Restart()
	want(demoted, 1, "its return")
	r.Must("uninstall")
	want(demoted, 0, "uninstall")
}

func TestACutoverThatIsNotTriedLeavesNoIntent(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Options{Catalog: true}, "s0")
	source := r.DB("s0")
	const noIntent = "SELECT NOT EXISTS (SELECT FROM bucketshift.mark WHERE bucket = $1)"
	wantNoIntent := func(bucket, after string) {
		t.Helper()
		if source.Value(noIntent, bucket) != "t" {
			t.Fatalf("bucket %s has its intent after %s", bucket, after)
		}
	}
	source.Exec("SELECT pg_create_physical_replication_slot('absent', true)")

	// The command is its own driver, and gives up or is interrupted.
	r.Hold("1", "s1").Kill()
	giving := r.StartAt(hook.IntentRecorded, "cutover", "1", "--timeout", "3s")
	giving.Release(hook.IntentRecorded)
	giving.Wait().Expect(refusal.Refused, "given up")
	wantNoIntent("1", "its cutover was given up")
	interrupted := r.StartMove("2", "s1")
	r.AwaitWaitingFor("2", "standby absent")
	interrupted.Signal(os.Interrupt)
	interrupted.Wait()
	wantNoIntent("2", "Ctrl-C")

	// The goal goes back to hold under a driver that stays.
	held := r.Hold("3", "s1")
	r.Start([]string{"cutover", "3", "--timeout", "2s"})
	held.Await(hook.IntentRecorded)
	source.Await("the driver to clear the intent", noIntent, "3")
	held.Kill()

	// The driver is killed, and another driver or recover comes.
	r.StartAt(hook.IntentRecorded, "move", "4", "--to", "s1").Kill()
	r.Hold("4", "s1").Kill()
	wantNoIntent("4", "a new driver has held it")
	r.StartAt(hook.IntentRecorded, "move", "5", "--to", "s1").Kill()
	r.awaitNoDriver()
	r.Must("recover")
	wantNoIntent("5", "recover")

	// It is killed while it waits for a long transaction.
	source.Exec("SELECT pg_drop_replication_slot('absent')")
	r.Configure("") // the usual max_pause
	held = r.Hold("6", "s1")
	source.Session("BEGIN; SELECT bucketshift.enter('6')")
	r.Start([]string{"cutover", "6"}, pgtest.HoldAt(hook.Leased))
	r.AwaitWaitingFor("6", "a long transaction")
	source.Await("the driver to clear the intent", noIntent, "6")
	held.Kill()

	r.SwitchOver("s0")
	r.wantOwner("s0", "1", "2", "3", "4", "5", "6")
}

func TestAnInterruptedCancelTellsWhichSlotIsLeft(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Options{Catalog: true})
	r.Hold("1", "s1").Kill()
	r.DB("s1").Stop()
	cancel := r.Start([]string{"cancel", "1"})
	r.DB("s0").Await("the source's slot to go", "SELECT NOT EXISTS (SELECT FROM pg_replication_slots)")
	cancel.Signal(os.Interrupt)
	cancel.Wait().Expect(refusal.Interrupted, "the cancellation is not finished", "bucketshift cancel 1")
	r.DB("s1").Restart()
	r.awaitNoDriver()
	r.Must("status").Expect(refusal.Done, "cancellation of bucket 1, and its slot retains", "of WAL on s1; run")
	r.Must("cancel", "1")
}
