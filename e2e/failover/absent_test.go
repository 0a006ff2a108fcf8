package failover

import (
	"net"
	"regexp"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

var waiver = regexp.MustCompile(`bucketshift waive (\w+) ([^\s)]+)`)

// followRemedy runs the waivers that a refusal has printed.
func (r *rig) followRemedy(refused pgtest.Result) {
	r.t.Helper()
	for _, words := range waiver.FindAllStringSubmatch(refused.Stderr, -1) {
		r.Must("waive", words[1], words[2])
	}
}

// startWaiting starts a move, and returns it once its cutover waits for a standby.
func (r *rig) startWaiting(bucket, standby string) *pgtest.Process {
	r.t.Helper()
	move := r.StartMove(bucket, "s1")
	r.AwaitWaitingFor(bucket, standby)
	r.wantOwner("s0", bucket)
	return move
}

func TestAHostThatIsDownAllThroughAMoveIsWaitedFor(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Options{}, "s0", "s1")
	r.Must("move", "1", "--to", "s1")
	r.cutOff("s0")
	r.cutOff("s1")
	r.Must("cleanup", "1", "--now") // its move has seen the standby get the take_over

	source := r.Spare("s0").Server.Addr()
	move := r.startWaiting("2", source+" of s0, which is in its URL and does not answer")
	r.Spare("s0").Restart()
	move.Wait().Expect(refusal.Done)
	refused := r.Run("cleanup", "2", "--now").Expect(refusal.Refused, "a failover could still need the old copy", r.Spare("s1").Server.Addr())
	r.wantItems("s0", seedRows, "2")
	r.followRemedy(refused)
	r.Must("cleanup", "2", "--now")

	// A primary that has failed is no standby, until it has been seen as one.
	r.AwaitSpare("s0")
	r.failOver("s0")
	r.Must("move", "3", "--to", "s1")
	r.Rejoin("s0")
	r.Must("recover")
	r.cutOff("s0")
	failed := r.Spare("s0").Server.Addr()
	move = r.startWaiting("4", failed)
	r.Must("waive", "s0", failed)
	move.Wait().Expect(refusal.Done)
	r.wantItems("s1", seedRows, "1", "2", "3", "4")
}

func TestAssignWaitsForTheDefaultShardsStandby(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Options{Config: `default_shard = "s0"`}, "s0")
	r.cutOff("s0")
	r.Must("assign", "9000", "s0")
	refused := r.Run("assign", "9001", "s1").Expect(refusal.Refused, "could adopt the bucket too", r.Spare("s0").Server.Addr())
	if r.enter("s1", "9001") == "" {
		t.Fatal("s1 takes writes of a bucket that the standby of s0 would adopt")
	}
	r.followRemedy(refused)
	r.Must("assign", "9001", "s1")
	r.wantOwner("s1", "9001")
}

func TestAnIdleSlotIsWaitedFor(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Options{})
	r.ExecAll("SELECT pg_create_physical_replication_slot('backup', true), pg_create_physical_replication_slot('never_used')")
	r.Must("check", "1", "--to", "s1").Expect(refusal.Done, "bucketshift waive s0 backup", "bucketshift waive s1 backup")
	move := r.startWaiting("1", "standby backup of s0, which has a physical slot")
	r.Must("waive", "s0", "backup")
	move.Wait().Expect(refusal.Done)
	r.followRemedy(r.Run("cleanup", "1", "--now").Expect(refusal.Refused, "standby backup of s1"))
	r.Must("cleanup", "1", "--now")

	// The waiver lasts until the slot is used again.
	r.Must("move", "2", "--to", "s1")
	r.DB("s0").Exec("SELECT pg_replication_slot_advance('backup', pg_current_wal_flush_lsn())")
	move = r.startWaiting("3", "standby backup of s0")

	// A standby that has streamed from its slot is one standby, under its own name.
	standby := r.DB("s0").Standby("late")
	standby.Set("primary_slot_name", "backup")
	move.Wait().Expect(refusal.Done)
	r.Hold("4", "s1")
	r.DB("s0").Await("the standby to be noted", "SELECT EXISTS (SELECT FROM bucketshift.standby_seen WHERE slots = '{backup}')")
	standby.Crash()
	cutover := r.Start([]string{"cutover", "4"})
	r.AwaitWaitingFor("4", "standby late of s0, which has gone")
	r.Must("waive", "s0", "late")
	cutover.Wait().Expect(refusal.Done)
}

// Each visit to the host takes longer than the probe waits for an answer.
func TestAMoveEndsBesideAHostOfItsTargetThatHangs(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Options{})
	mute, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer mute.Close()
	r.Hold("1", "s1").Kill()
	db := r.DB("s1")
	r.SetURL("s1", strings.Replace(db.URL, db.Server.Addr(), db.Server.Addr()+","+mute.Addr().String(), 1)+"&connect_timeout=6&target_session_attrs=read-write")
	if log := r.Must("cutover", "1").Stderr; strings.Contains(log, "trying again") {
		t.Errorf("the move has taken s1 for lost:\n%s", log)
	}
}
