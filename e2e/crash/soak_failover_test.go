//go:build soak

package crash

import (
	"fmt"
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// promotion loses no commit, so every ledger still binds. It begins a new timeline, and the slots stay behind.
var promotion = fault{"fail over", 10, func(s *soak, _ *pgtest.Process, server string, release func()) {
	s.spoilt = true
	s.outage(server, func() {
		s.DB(server).Crash()
		release()
		s.DB(server).FailOverInPlace(nil)
	})
}}

// switchover is a clean one. The old primary keeps its slots, and stays down until the round is over.
var switchover = fault{"switch over", 14, func(s *soak, _ *pgtest.Process, server string, release func()) {
	s.spoilt = true
	early := s.dice.IntN(2) == 0
	s.outage(server, func() {
		if early {
			release()
		}
		s.demoted[server] = append(s.demoted[server], s.DB(server).SwitchOverInPlace())
		release()
	})
}}

// judgeDemoted brings each old primary back as its shard's standby. recover must leave it no slot.
func (s *soak) judgeDemoted() {
	for _, server := range slices.Sorted(maps.Keys(s.demoted)) {
		for _, old := range s.demoted[server] {
			if server != "catalog" {
				old.Restart(localpg.Settings{"hot_standby": "on"})
				s.Configure(smallChunks + shortPause + homeRule + fmt.Sprintf("[standbys]\n%s = %q\n", server, old.URL))
				s.Must("recover")
				if left := old.Query("SELECT slot_name FROM pg_replication_slots"); len(left) > 0 {
					s.t.Fatalf("left on the old primary of %s: %s", server, left)
				}
			}
			must(s.t, old.Server.Remove())
		}
	}
	s.Configure(smallChunks + shortPause + homeRule)
}

// failoverRound is a move with failovers and switchovers among its faults. A lost slot keeps the old copy from being deleted unasked, so it asks.
func (s *soak) failoverRound() {
	target := s.pickOther(s.owner)
	servers := []string{s.owner, target, "catalog", home}
	s.demoted = map[string][]*pgtest.DB{}
	if s.dice.IntN(2) == 0 {
		s.loseCommits(servers[s.dice.IntN(len(servers))], target)
	}
	s.more = []fault{promotion, switchover}
	s.endure(slices.Concat(moveSteps, cutoverSteps, cutoverSteps), servers, moveTo(target)...)
	s.Must("recover")
	s.owner, s.previous, s.more = target, "", nil
	s.cutovers++
	s.wantGuard(s.owner, "ACTIVE")
	s.wantNoLeftovers()
	s.wantNotes()
	s.endure(cleanupSteps, servers, "cleanup", bucket, "--now", "--force")
	s.judgeDemoted()
}

// loseCommits cuts a standby off before the fence, lets the cutover go on to some step, and promotes that standby.
// That undoes acknowledged writes whatever bucketshift does, so the writers that could reach the server rest meanwhile.
func (s *soak) loseCommits(server, target string) {
	s.count("fail over to a standby that was cut off")
	db, step := s.DB(server), cutoverSteps[1+s.dice.IntN(len(cutoverSteps)-1)]
	standby := db.Standby(pgtest.SpareName)
	db.AwaitSpare()
	move := s.startAt(hook.BeforeFence, moveTo(target)...)
	defer move.Kill()
	if server != "catalog" {
		neighbour, ledger := s.stopNeighbour(server), s.writers.Stop()
		defer func() {
			s.AssertHolds(server, neighbourOn[server], neighbour)
			s.startNeighbour(server)
			s.AssertHolds(map[bool]string{true: target, false: s.owner}[s.guard(target, bucket) == "ACTIVE"], bucket, ledger)
			s.writers = s.write(bucket)
		}()
	}
	goBack := s.saveHome(server, func() {
		db.AwaitSpare()
		standby.Crash()
	})
	if server == s.owner { // it has the intent, and must not hold a second try back
		s.Must("waive", server, pgtest.SpareName)
	}
	move.HoldAt(step)
	move.Release(hook.BeforeFence)
	move.Await(step)
	killed := s.dice.IntN(2) == 0
	if killed {
		move.Kill()
	}
	goBack(func() { db.FailOverInPlace(standby) })
	if killed {
		s.Must("recover")
		return
	}
	move.Release(step)
	move.Wait().Expect(refusal.Done)
}
