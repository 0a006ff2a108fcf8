package failover

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

var matrix = flag.String("matrix", "", "run the cases of the whole matrix whose names match this, and not the few of every run")

var (
	cutoverSteps = []hook.Step{
		hook.IntentRecorded, hook.BeforeFence, hook.Fenced, hook.Watermarked, hook.Drained, hook.Proven,
		hook.Committed, hook.TakenOver, hook.Routed, hook.Sealed, hook.SlotDropped,
	}
	stepsOf = map[string][]hook.Step{
		"cutover":  cutoverSteps,
		"rollback": append([]hook.Step{hook.Importing, hook.CaughtUp}, cutoverSteps...),
		"cancel":   {hook.SlotDropped, hook.SourceReleased, hook.TargetClosed, hook.BatchDeleted, hook.Emptied},
		"cleanup":  {hook.CleanupChecked, hook.BatchDeleted, hook.Emptied},
	}
	few = regexp.MustCompile(`^(` +
		`bucket/cutover/(proven/source/cut-off|committed/catalog/cut-off)|` +
		`bucket/cancel/emptied/source/cut-off|` +
		`group/rollback/routed/target/cut-off|` +
		`interval/cutover/taken-over/source/cut-off)$`)
)

// The shape in which one bucket moves, and s0 takes the catalog with it when it fails.
const sharedServer = "catalog-on-s0"

// strike is one failover. The source and the target are those of the move that the command acts on.
type strike struct {
	shape, command string
	step           hook.Step
	victim         string
	standby        string // current, or cut-off
}

func (s strike) String() string {
	return fmt.Sprintf("%s/%s/%s/%s/%s", s.shape, s.command, s.step, s.victim, s.standby)
}

func strikes(shapes []string, wanted *regexp.Regexp) (all []strike) {
	for _, shape := range shapes {
		for _, command := range []string{"cutover", "cancel", "rollback", "cleanup"} {
			for _, step := range stepsOf[command] {
				for _, victim := range []string{"source", "target", "catalog"} {
					all = append(all, strike{shape, command, step, victim, "current"}, strike{shape, command, step, victim, "cut-off"})
				}
			}
		}
	}
	return slices.DeleteFunc(all, func(s strike) bool {
		return !wanted.MatchString(s.String()) || s.shape == sharedServer && s.victim == "catalog"
	})
}

func TestFailoverAtEveryStep(t *testing.T) {
	t.Parallel()
	wanted, clusters := few, [][]string{{"bucket", "group"}, {"interval"}}
	if *matrix != "" {
		wanted, clusters = regexp.MustCompile(*matrix), [][]string{{"bucket"}, {"group"}, {"interval"}, {sharedServer}}
	}
	if len(strikes(slices.Concat(clusters...), wanted)) == 0 {
		t.Fatalf("no case matches %q; they are named shape/command/step/victim/standby", wanted)
	}
	for _, shapes := range clusters {
		cases := strikes(shapes, wanted)
		if len(cases) == 0 {
			continue
		}
		t.Run(shapes[0], func(t *testing.T) {
			t.Parallel()
			options := pgtest.Options{Catalog: shapes[0] != sharedServer}
			if shapes[0] == "interval" {
				options.Config = byRange
			}
			r := newRig(t, options)
			for _, s := range cases {
				began := time.Now()
				t.Log(s)
				lost := r.endure(s)
				t.Logf("  passed in %s; %d writes that the standby never received are lost", time.Since(began).Round(time.Millisecond), lost)
			}
		})
	}
}

// endure runs one case, and leaves the cluster fit for the next.
func (r *rig) endure(s strike) (lost int) {
	keys := r.keys(keysPerCase)
	buckets := keys
	switch s.shape {
	case "bucket", sharedServer:
		keys, buckets = keys[:1], keys[:1]
	case "interval":
		buckets = []string{fmt.Sprintf("%s..%d", keys[0], r.next)}
	}
	source, target, owner := "s0", "s1", "s1"
	if s.command == "rollback" {
		source, target = target, source
	}
	if s.command == "rollback" || s.command == "cancel" {
		owner = "s0"
	}
	victim := map[string]string{"source": source, "target": target, "catalog": "catalog"}[s.victim]
	if r.Spare(victim) == nil {
		r.AddSpare(victim)
		r.router = r.Client()
	} else if !r.Spare(victim).Server.Running() {
		r.Rejoin(victim)
	}
	l := r.startLedger(keys...)

	move := slices.Concat([]string{"move", "--to", "s1"}, buckets)
	args := slices.Concat([]string{s.command}, buckets)
	cancelOthers := sync.OnceFunc(func() {
		for _, bucket := range buckets[1:] {
			r.Must("cancel", bucket)
		}
	})
	switch s.command {
	case "cutover":
		args = move
	case "cancel":
		held := r.Start(append(move, "--hold"))
		held.Await(hook.Ready)
		held.Kill()
		args = args[:2]
		if s.step == hook.SlotDropped { // only a group's last cancel drops its slot
			cancelOthers()
		}
	case "cleanup":
		args = append(args, "--now")
		fallthrough
	case "rollback":
		r.Must(move...)
	}

	// A source's standby that is cut off before it has the intent holds the cutover back, so that is done as late as the step allows.
	cutAt := hook.Step("")
	if s.standby == "cut-off" && s.victim == "source" && (s.command == "cutover" || s.command == "rollback") {
		cutAt = hook.BeforeFence
		if at := slices.Index(cutoverSteps, s.step); at < 1 {
			cutAt = hook.Importing
		}
	} else if s.standby == "cut-off" {
		r.cutOff(victim)
		l.awaitWrites()
	}
	p := r.Start(args, pgtest.HoldAt(cutAt, s.step))
	if cutAt != "" {
		p.Await(cutAt)
		r.cutOff(victim)
		l.awaitWrites()
		if cutAt == hook.BeforeFence { // it has the intent, and must not hold a second try or wave back
			r.Must("waive", victim, pgtest.SpareName)
		}
		if cutAt != s.step {
			p.Release(cutAt)
		}
	}
	p.Await(s.step)
	if s.standby == "current" {
		r.AwaitSpare(victim)
	}
	excuse := l.failOver(victim)
	p.Release(s.step)

	switch result := p.Wait(); s.command {
	case "cleanup": // it may have deleted rows that are there again
		r.Must("recover")
		r.Must(append(args, "--force")...)
		r.wantItems(source, 0, keys...)
	case "cancel":
		result.Expect(refusal.Done)
		r.wantOwner(owner, keys...)
		cancelOthers()
	default:
		result.Expect(refusal.Done)
		if s.step == hook.SlotDropped && s.victim != "catalog" { // the driver has left both shards, so this is a failover after the move
			r.Must("recover")
			if s.standby == "cut-off" && s.victim == "target" { // the source has the bucket again
				r.Must(slices.Concat([]string{"move", "--to", owner}, buckets)...)
			}
		}
		r.wantOwner(owner, keys...)
	}
	r.Must("recover")
	r.Must("recover").Expect(refusal.Done, "nothing to recover")
	r.Must("status", "--idle")
	r.AssertNoLeftovers()
	// A target that has taken over has all that the source acknowledged.
	if takenOver := slices.Index(cutoverSteps, s.step) >= slices.Index(cutoverSteps, hook.TakenOver); !takenOver || s.victim != "source" || s.command == "cancel" || s.shape == "group" {
		excuse()
	}
	return l.judge(owner)
}
