// Package crash kills, hangs and cuts off the binary and its servers under writers, and judges by their ledgers.
package crash

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	bucket    = "42"
	firstItem = 42_000_000_001

	smallChunks = "chunk_rows = 250\ncopy_workers = 2\n"
	// With this, no pause ends by itself, however busy the machine is.
	longPause = "max_pause = \"60s\"\n"
	// With this, the test can wait for the server to end one.
	shortPause = "max_pause = \"2s\"\n"
)

var (
	moveSteps = []hook.Step{
		hook.Recorded, hook.Leased, hook.Migrating, hook.Importing, hook.Published, hook.SlotCreated, hook.Planned,
		hook.ChunkLoaded, hook.ChunkCopied, hook.Copied, hook.Applied, hook.CaughtUp, hook.Compared, hook.Ready,
	}
	// A copy onto an old one compares its chunks, and loads none.
	rollbackSteps = slices.DeleteFunc(slices.Clone(moveSteps), func(s hook.Step) bool { return s == hook.ChunkLoaded })
	beforeCommit  = []hook.Step{hook.BeforeFence, hook.Fenced, hook.Watermarked, hook.Drained, hook.Proven}
	afterCommit   = []hook.Step{hook.Committed, hook.TakenOver, hook.Routed, hook.Sealed, hook.SlotDropped}
	cutoverSteps  = slices.Concat(beforeCommit, afterCommit)
	cancelSteps   = []hook.Step{hook.SlotDropped, hook.SourceReleased, hook.TargetClosed, hook.BatchDeleted, hook.Emptied}
	cleanupSteps  = []hook.Step{hook.CleanupChecked, hook.BatchDeleted, hook.Emptied}
)

// rig is a cluster with writers on bucket 42, and an observer of its owners.
type rig struct {
	*pgtest.Cluster
	t       *testing.T
	shards  []string
	writers *pgtest.Writers
}

func newRig(t *testing.T, config string, changes ...func(*pgtest.Options)) *rig {
	t.Helper()
	r := quietRig(t, config, changes...)
	r.writers = r.write(bucket)
	r.observe(bucket)
	return r
}

// quietRig has neither writers nor an observer yet.
func quietRig(t *testing.T, config string, changes ...func(*pgtest.Options)) *rig {
	t.Helper()
	options := pgtest.Options{Shards: []string{"s0", "s1"}, Config: smallChunks + config}
	for _, change := range changes {
		change(&options)
	}
	return &rig{Cluster: pgtest.ShardsWith(t, options), t: t, shards: options.Shards}
}

func ownCatalog(o *pgtest.Options) { o.Catalog = true }

// write starts writers whose commits are durable whatever the server's default, so that their ledger binds.
func (r *rig) write(bucket string, changes ...func(*workload.Options)) *pgtest.Writers {
	r.t.Helper()
	return r.StartWriters(bucket, append(changes, func(o *workload.Options) {
		o.Think = 25 * time.Millisecond
		for name, url := range maps.Clone(o.Client.Shards) {
			o.Client.Shards[name] = url + "&synchronous_commit=on"
		}
	})...)
}

func moveTo(shard string, flags ...string) []string {
	return append([]string{"move", bucket, "--to", shard, "--json"}, flags...)
}

// startAt returns the command once it is held at the step.
func (r *rig) startAt(step hook.Step, args ...string) *pgtest.Process {
	r.t.Helper()
	holds := []hook.Step{step}
	if step == hook.Applied {
		holds = append(holds, hook.BeforeFence) // or a quick move could end before the first write
	}
	p := r.Start(args, pgtest.HoldAt(holds...))
	p.Await(step)
	return p
}

func (r *rig) guard(shard, bucket string) string {
	r.t.Helper()
	return r.DB(shard).Value("SELECT state FROM bucketshift.guard WHERE bucket = $1", bucket)
}

func (r *rig) wantGuard(shard, want string) {
	r.t.Helper()
	if got := r.guard(shard, bucket); got != want {
		r.t.Fatalf("the guard on %s is %q, want %s", shard, got, want)
	}
}

func (r *rig) wantEmpty(shard string) {
	r.t.Helper()
	if left := r.Rows(shard, bucket); len(left.Items)+len(left.Requests) > 0 {
		r.t.Fatalf("%s keeps %d items and %d requests", shard, len(left.Items), len(left.Requests))
	}
}

func (r *rig) await(what string, condition func() bool) {
	r.t.Helper()
	pgtest.Eventually(r.t, what, condition)
}

// assertEndsOn is how every test ends: the owner has just what the writers were told, and nothing is left to do.
func (r *rig) assertEndsOn(owner string) *workload.Ledger {
	r.t.Helper()
	ledger := r.judge(owner, bucket, r.writers)
	r.AssertNoLeftovers()
	r.Must("status", "--idle")
	return ledger
}

func (r *rig) judge(owner, bucket string, writers *pgtest.Writers) *workload.Ledger {
	r.t.Helper()
	writers.AwaitCommit()
	ledger := writers.Stop()
	r.AssertHolds(owner, bucket, ledger)
	// Read directly, since status would correct it first.
	if got := r.DB("catalog").Value("SELECT shard, state FROM bucketshift.route WHERE bucket = $1", bucket); got != owner+"|ACTIVE" {
		r.t.Fatalf("the route of bucket %s is %s, want %s|ACTIVE", bucket, got, owner)
	}
	return ledger
}

func other(shard string) string { return map[string]string{"s0": "s1", "s1": "s0"}[shard] }

var must = pgtest.NoError

// slowly is for tests with many writers.
func slowly(o *workload.Options) { o.Think = 100 * time.Millisecond }
