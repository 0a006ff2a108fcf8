//go:build soak

package crash

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/network"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

var (
	soakFor    = flag.Duration("soak.for", 10*time.Minute, "how long to go on")
	soakFaults = flag.Int("soak.faults", 0, "end after this many faults, and not after a time")
	soakSeed   = flag.Uint64("soak.seed", 0, "picks the commands, steps and faults; 0 is a new seed")
	soakBy     = flag.String("soak.by", "", "schema or tables, for buckets that have tables of their own")
)

const (
	faultsPerCommand = 5
	roundsPerLedger  = 5
	slowRun          = 30 * time.Second // is logged, since it may have sat out a timeout
)

// soak moves one bucket, and a group, among three shards for a long time, while a home table is written.
// The seed fixes every choice, but not the timing.
type soak struct {
	*rig
	dice       *rand.Rand
	links      map[string]*network.Link
	neighbours map[string]*pgtest.Writers // by shard

	owner, previous string // previous is empty unless there is a cutover to roll back
	faults          map[string]int
	total, cutovers int
	judgings        int

	group      group
	groupMoves int

	users      *users
	newAuthors int
	homeLosses int
	spoilt     bool                    // a server has had a failover, a switchover or a restore since the home table was judged
	demoted    map[string][]*pgtest.DB // by shard, the old primaries of this round's switchovers

	more []fault // for this round only
}

// fault strikes a process that is held, and calls release when it may go on.
type fault struct {
	name   string
	weight int
	strike func(s *soak, p *pgtest.Process, server string, release func())
}

var faults = []fault{
	{"kill", 5, func(_ *soak, p *pgtest.Process, _ string, _ func()) { p.Kill() }},
	{"kill later", 5, func(s *soak, p *pgtest.Process, _ string, release func()) {
		release()
		s.linger(40)
		p.Kill()
	}},
	{"interrupt", 2, func(_ *soak, p *pgtest.Process, _ string, release func()) {
		p.Signal(os.Interrupt)
		release()
	}},
	{"hang", 2, func(s *soak, p *pgtest.Process, _ string, release func()) {
		p.Stop()
		release()
		s.writers.AwaitCommit()
		p.Continue()
	}},
	{"crash", 3, func(s *soak, _ *pgtest.Process, server string, release func()) {
		s.outage(server, func() {
			s.DB(server).Crash()
			release()
			s.DB(server).Restart()
		})
	}},
	{"crash later", 1, func(s *soak, _ *pgtest.Process, server string, release func()) {
		release()
		s.linger(20)
		s.outage(server, func() {
			s.DB(server).Crash()
			s.DB(server).Restart()
		})
	}},
	{"cut", 4, func(s *soak, _ *pgtest.Process, server string, release func()) {
		release()
		s.linger(20)
		s.links[server].Cut()
	}},
	{"lose replies", 3, func(s *soak, _ *pgtest.Process, server string, release func()) {
		s.links[server].Swallow(network.Replies)
		release()
		s.linger(300)
		s.links[server].Repair()
	}},
	{"lose requests", 1, func(s *soak, _ *pgtest.Process, server string, release func()) {
		s.links[server].Swallow(network.Requests)
		release()
		s.linger(300)
		s.links[server].Repair()
	}},
	{"delay", 1, func(s *soak, _ *pgtest.Process, server string, release func()) {
		s.links[server].Delay(network.Requests, 100*time.Millisecond)
		release()
		s.linger(400)
		s.links[server].Repair()
	}},
	{"terminate backends", 2, func(s *soak, _ *pgtest.Process, server string, release func()) {
		release()
		s.DB(server).Exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE 'bucketshift%' AND pid % 2 = 0")
	}},
}

// linger lets a fault land between two steps.
func (s *soak) linger(upToMS int) { time.Sleep(rand.N(time.Duration(upToMS) * time.Millisecond)) }

func TestSoak(t *testing.T) {
	seed := *soakSeed
	if seed == 0 {
		seed = rand.Uint64N(1_000_000) + 1
	}
	s := &soak{dice: rand.New(rand.NewPCG(seed, 0)), links: map[string]*network.Link{}, faults: map[string]int{}, owner: "s0"}
	s.rig = newRig(t, shortPause, ownCatalog, func(o *pgtest.Options) {
		o.BucketBy = *soakBy
		o.Shards, o.Settings = []string{"s0", "s1", "s2"}, localpg.Settings{
			"synchronous_commit": "off", "checkpoint_timeout": "30s",
			"wal_retrieve_retry_interval": "200ms", // a subscription whose link was cut starts again after this
		}
	})
	for _, name := range append(slices.Clone(s.shards), "catalog") {
		s.links[name] = network.To(t, s.Cluster, name)
	}
	s.addUsers()
	s.addNotes()
	s.startGroup()
	s.startNeighbours()
	began := time.Now()
	report := func() {
		t.Logf("seed %d, %s: %d faults, %d cutovers, %d moves of the group, %d ledgers judged; the home lost commits %d times",
			seed, time.Since(began).Round(time.Second), s.total, s.cutovers, s.groupMoves, s.judgings, s.homeLosses)
	}
	defer func() { report(); t.Log(s.faults) }()
	done := func() bool {
		if *soakFaults > 0 {
			return s.total >= *soakFaults
		}
		return time.Since(began) >= *soakFor
	}
	for round := 1; !done(); round++ {
		switch s.dice.IntN(8) {
		case 0, 1:
			s.groupRound()
		case 2, 3, 4:
			s.failoverRound()
		default:
			s.round()
		}
		s.judgeHome()
		if round%roundsPerLedger == 0 {
			s.audit()
			report()
		}
	}
	s.audit()
}

func (s *soak) pickOther(shard string) string {
	others := slices.DeleteFunc(slices.Clone(s.shards), func(name string) bool { return name == shard })
	return others[s.dice.IntN(len(others))]
}

func (s *soak) round() {
	target := s.pickOther(s.owner)
	servers := []string{s.owner, target, "catalog"}
	everyStep := slices.Concat(moveSteps, cutoverSteps, cutoverSteps)
	source := s.owner
	switch dice := s.dice.IntN(15); {
	case dice < 2 && s.previous != "":
		s.endure(everyStep, []string{s.owner, s.previous, "catalog"}, "rollback", bucket)
		s.owner, s.previous = s.previous, ""
	case dice == 2:
		s.startAt(moveSteps[s.dice.IntN(len(moveSteps)-7)], moveTo(target, "--hold")...).Kill()
		s.count("kill")
		s.endure(cancelSteps, servers, "cancel", bucket)
		s.wantNoLeftovers()
		return
	case dice == 3:
		s.Hold(bucket, target).Kill()
		s.count("kill")
		s.endure(cutoverSteps, servers, "cutover", bucket)
		s.owner, s.previous = target, s.owner
	case dice == 4 || dice == 5 || dice == 9:
		s.restoreSource(target)
		s.endure(everyStep, servers, moveTo(target)...)
		s.owner, s.previous = target, s.owner
	case dice == 6 || dice == 10 || dice == 11:
		s.restoreTarget(target)
		s.endure(everyStep, servers, moveTo(target)...)
		s.owner, s.previous = target, s.owner
	case dice == 7:
		s.strayBeforeCutover(target)
		s.endure(cutoverSteps, servers, "cutover", bucket)
		s.owner, s.previous = target, s.owner
	case dice == 8:
		s.strayBeforeCancel(target, servers)
		s.wantNoLeftovers()
		return
	default:
		s.endure(everyStep, servers, moveTo(target)...)
		s.owner, s.previous = target, s.owner
	}
	s.cutovers++
	s.wantGuard(s.owner, "ACTIVE")
	s.wantNoLeftovers()
	s.wantNotes()
	switch s.dice.IntN(6) {
	case 0, 1:
		s.endure(cleanupSteps, servers, "cleanup", bucket, "--now")
	case 2:
		s.strayOnOldCopy(source, servers)
	}
}

func (s *soak) count(fault string) { s.faults[fault], s.total = s.faults[fault]+1, s.total+1 }

func (s *soak) pickFault() fault {
	var weighted []fault
	for _, f := range slices.Concat(faults, s.more) {
		weighted = append(weighted, slices.Repeat([]fault{f}, f.weight)...)
	}
	return weighted[s.dice.IntN(len(weighted))]
}

// endure runs a command until it succeeds, with a fault at some of its steps.
func (s *soak) endure(steps []hook.Step, servers []string, args ...string) {
	type blow struct {
		fault
		server string
	}
	if *soakBy != "" && slices.Contains(steps, hook.Importing) {
		steps = slices.Concat(steps, []hook.Step{hook.Defined, hook.IndexBuilt})
	}
	plan := map[hook.Step]blow{}
	var pending []hook.Step
	for _, i := range s.dice.Perm(len(steps)) {
		if _, taken := plan[steps[i]]; !taken && len(pending) < faultsPerCommand {
			plan[steps[i]], pending = blow{s.pickFault(), servers[s.dice.IntN(len(servers))]}, append(pending, steps[i])
		}
	}
	scope := &scope{TB: s.t}
	defer scope.end()
	for story := fmt.Sprint(args[:min(len(args), 6)]); ; {
		p := pgtest.Start(scope, args, pgtest.Env("BUCKETSHIFT_CONFIG="+s.ConfigPath), pgtest.HoldAt(pending...))
		struck, began := false, time.Now()
		for {
			s.await("a step or the end of "+story, func() bool { return p.Exited() || slices.ContainsFunc(pending, p.Reached) })
			if p.Exited() {
				break
			}
			i := slices.IndexFunc(pending, p.Reached)
			step, b := pending[i], plan[pending[i]]
			pending, story, struck = slices.Delete(pending, i, i+1), fmt.Sprintf("%s, %s (%s) at %s", story, b.name, b.server, step), true
			s.count(b.name)
			b.strike(s, p, b.server, func() { p.Release(step) })
		}
		if took := time.Since(began); took > slowRun {
			s.t.Logf("one run took %s: %s\n%s", took.Round(time.Second), story, p.Stderr())
		}
		switch result := p.Wait(); {
		case result.Status == refusal.Done:
			return
		case struck && (result.Status == -1 || result.Status == refusal.Interrupted):
		default:
			s.t.Fatalf("%s\n%s", story, result)
		}
	}
}

// audit judges the ledgers, and trims the tables so that rounds do not grow longer.
func (s *soak) audit() {
	s.judge(s.owner, bucket, s.writers)
	s.judgings++
	s.trim(s.owner, bucket)
	s.writers = s.write(bucket)
	for _, shard := range s.shards {
		s.stopNeighbour(shard)
		s.trim(shard, neighbourOn[shard])
		s.startNeighbour(shard)
	}
}

func (s *soak) trim(shard, bucket string) {
	s.DB(shard).Exec(s.In(bucket) + fmt.Sprintf(`SET synchronous_commit = on; SELECT bucketshift.enter('%s'); DELETE FROM request_log WHERE bucket = %[1]s;
		DELETE FROM items WHERE item_id IN (SELECT item_id FROM items WHERE bucket = %[1]s ORDER BY 1 OFFSET 600)`, bucket))
}

// scope runs cleanups early, so that a long soak does not keep every process's output and socket.
type scope struct {
	testing.TB
	cleanups []func()
}

func (s *scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *scope) end() {
	for _, f := range slices.Backward(s.cleanups) {
		f()
	}
}
