package cross

import (
	"slices"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// causes are the words by which a refusal names what the model knows of a copy.
var causes = map[copyState][]string{
	unproven: {"may hold a write"},
	stranded: {"may hold a write", "came into the bucket", "is on two shards", onlyOnTarget},
}

// A stranded row that follows its parent is in no bucket until the move brings that parent. So it is the comparison
// that finds it, and the exit status is that of copies which differ.
const onlyOnTarget = "only on the target"

// The steps that every move passes, with writers stopped at none of them.
var moveSteps = []hook.Step{hook.Importing, hook.SlotCreated, hook.ChunkCopied, hook.Copied, hook.Ready, hook.IntentRecorded, hook.Committed, hook.TakenOver, hook.Sealed}

// heldMove is a group that waits for its cutover.
type heldMove struct {
	tenants []*tenant
	to      string
	driver  *pgtest.Process // nil if it was killed
	back    []*tenant       // those of which the target had an old copy
	// A backfill has written to the copy, and without enforce it has skipped the guard on the source.
	backfilled, unguarded bool
}

// drawTenants picks up to so many free tenants, and a shard that owns none of them.
func (w *world) drawTenants(most int) (some []*tenant, to string) {
	free := w.free()
	w.random.Shuffle(len(free), func(i, j int) { free[i], free[j] = free[j], free[i] })
	to = pick(w.random, shardsBut(free[0].owner))
	free = filter(free, func(t *tenant) bool { return t.owner != to })
	return free[:min(most, len(free))], to
}

func command(name string, some []*tenant, flags ...string) []string {
	args := []string{name}
	for _, t := range some {
		args = append(args, t.bucket)
	}
	return append(args, flags...)
}

// worstCopy is the worst that the tenants have on a shard, or with "" on any.
func worstCopy(some []*tenant, on string) (worst copyState) {
	for _, t := range some {
		for shard, state := range t.copies {
			if on == "" || shard == on {
				worst = max(worst, state)
			}
		}
	}
	return worst
}

func (w *world) move(some []*tenant, to string) {
	w.t.Helper()
	w.send(command("move", some, "--to", to), some, to)
}

// send runs a move or a rollback. If that is refused for an unproven copy, the remedy must work.
func (w *world) send(args []string, some []*tenant, to string) {
	w.t.Helper()
	worst := worstCopy(some, to)
	if !w.succeeded(w.start(args).Wait(), causes[worst]) {
		if worst == stranded {
			w.abandon(some, to)
			return
		}
		w.do(append(args, "--force")...)
	}
	for _, t := range some {
		t.movedTo(to)
	}
}

// abandon cancels what a refused command has left live. Those of its tenants that had no cause to stay may have moved.
func (w *world) abandon(some []*tenant, to string) {
	w.t.Helper()
	status := w.Status()
	for _, t := range some {
		route := w.locate(t)
		if route.Shard == to {
			t.movedTo(to)
		} else if status.Move(route.Bucket).Live {
			w.do("cancel", route.Bucket)
		}
	}
}

// startMove returns a move that has come to the step, or nil if the model has a cause for it to be refused before that.
func (w *world) startMove(some []*tenant, to string, at hook.Step, flags ...string) *pgtest.Process {
	w.t.Helper()
	if worstCopy(some, to) > clean {
		w.move(some, to)
		return nil
	}
	p := w.start(command("move", some, append(flags, "--to", to)...), pgtest.HoldAt(at))
	p.Await(at)
	w.note("        at %s", at)
	for _, t := range some {
		t.mark(to, clean)
	}
	return p
}

func killMove(w *world) {
	some, to := w.drawTenants(1)
	if p := w.startMove(some, to, pick(w.random, moveSteps)); p != nil {
		p.Kill()
		w.writers.awaitWrites()
		w.move(some, to)
	}
}

func hold(w *world) {
	some, to := w.drawTenants(1 + w.random.IntN(3))
	some = filter(some, func(t *tenant) bool { return t.owner == some[0].owner })
	h := &heldMove{tenants: some, to: to, back: filter(some, func(t *tenant) bool { return t.copies[to] != noCopy })}
	if h.driver = w.startMove(some, to, hook.Ready, "--hold"); h.driver == nil {
		return
	}
	h.driver.Release(hook.Ready)
	if w.random.IntN(3) == 0 {
		w.note("        killed")
		h.driver.Kill()
		h.driver = nil
	}
	w.held = append(w.held, h)
}

func cutover(w *world) {
	h := pick(w.random, w.held)
	bucket := w.locate(h.tenants[0]).Bucket
	args := []string{"cutover", bucket}
	var expected []string
	if worstCopy(h.tenants, h.to) == stranded { // a repair is documented to delete such rows
		expected = slices.Concat(causes[stranded], []string{"skipped the guard"})
	} else if h.backfilled { // as the page on migrations says
		w.do("verify", bucket, "--repair")
	}
	if h.unguarded {
		args = append(args, "--allow-unguarded")
	}
	if w.succeeded(w.start(args).Wait(), expected) {
		for _, t := range h.tenants {
			t.movedTo(h.to)
		}
	} else {
		w.abandon(h.tenants, h.to)
	}
	w.endHold(h)
}

// cancel takes one bucket out of a held group.
func cancel(w *world) {
	h := pick(w.random, w.held)
	t := pick(w.random, h.tenants)
	var move struct {
		CopyKept bool `json:"copy_kept"`
	}
	w.do("cancel", w.locate(t).Bucket, "--json").JSON(&move)
	switch {
	case move.CopyKept && t.copies[h.to] == clean:
		w.t.Fatalf("cancel has kept a copy of tenant %s that nothing else has written to", t)
	case !move.CopyKept && t.copies[h.to] != stranded && !slices.Contains(h.back, t): // an old copy stays for cleanup
		delete(t.copies, h.to)
	}
	others := func(other *tenant) bool { return other != t }
	if h.tenants, h.back = filter(h.tenants, others), filter(h.back, others); len(h.tenants) == 0 {
		w.endHold(h)
	}
}

// endHold lets the command that held the move end. It exits 3 if any of its buckets was cancelled.
func (w *world) endHold(h *heldMove) {
	w.t.Helper()
	w.held = filter(w.held, func(other *heldMove) bool { return other != h })
	if h.driver != nil {
		w.succeeded(h.driver.Wait(), []string{"cancelled"})
	}
}

func (w *world) returnable() []*tenant {
	return filter(w.free(), func(t *tenant) bool { return t.cameFrom != "" })
}

func rollback(w *world) { w.rollBack(pick(w.random, w.returnable())) }

func (w *world) rollBack(t *tenant) {
	w.t.Helper()
	to := t.cameFrom
	w.send(command("rollback", []*tenant{t}), []*tenant{t}, to)
	if t.owner == to {
		t.cameFrom = ""
	}
}

// moveReversibly rolls back inside the window in which the old copy is kept in sync.
func moveReversibly(w *world) {
	some, to := w.drawTenants(1)
	t := some[0]
	p := w.startMove(some, to, hook.Sealed, "--reversible")
	if p == nil {
		return
	}
	p.Release(hook.Sealed)
	t.movedTo(to)
	pgtest.Eventually(w.t, "the move back to be ready", func() bool {
		back := w.Status().Move(t.bucket)
		return p.Exited() || back.Source == to && back.Phase == "ready"
	})
	w.rollBack(t)
	p.Wait().Expect(refusal.Done)
}

// runPlan leaves the placement to the planner, so the model learns the owners from the routes. The judge then asks the shards.
func (w *world) runPlan(args ...string) (result pgtest.Result) {
	w.t.Helper()
	result = w.start(append(args, "--by", "count", "--yes", "--canary-latency", "1m", "--json")).Wait()
	if !w.succeeded(result, causes[worstCopy(w.tenants, "")]) {
		w.do("rebalance", "--cancel")
	}
	for _, t := range w.tenants {
		t.movedTo(w.locate(t).Shard)
	}
	return result
}

// retire follows the manual, by which a second drain, after the cleanup, may call the shard safe to remove.
func retire(w *world) {
	shard := pick(w.random, shards[1:]) // the first has the catalog
	w.drain(shard)
	cleanup(w)
	w.drain(shard)
}

func (w *world) drain(shard string) {
	w.t.Helper()
	result := w.runPlan("drain", shard)
	if result.Status != refusal.Done {
		return
	}
	if w.hasTenant(shard) {
		w.t.Fatalf("drain has left a tenant on %s", shard)
	}
	var said struct {
		Safe bool `json:"safe_to_remove"`
	}
	if result.JSON(&said); !said.Safe {
		return
	}
	w.note("        safe to remove")
	w.retired = append(w.retired, shard)
	got := w.readShards()
	for key, only := range got[shard] {
		for _, other := range shardsBut(shard) {
			only = without(only, got[other][key])
		}
		if len(only) > 0 || shard == w.home {
			w.t.Fatalf("drain calls %s safe to remove; the home is %q, and only it has %q", shard, w.home, only)
		}
	}
}

// merge joins the first two neighbouring buckets that are on one shard, so that later moves have to split them again.
func merge(w *world) {
	for i, t := range w.tenants[1:] {
		if before := w.tenants[i]; before.owner == t.owner {
			if a, b := w.locate(before).Bucket, w.locate(t).Bucket; a != b {
				w.do("merge", a, b)
				return
			}
		}
	}
}

func toggleEnforce(w *world) {
	w.enforced = !w.enforced
	w.do("enforce", map[bool]string{true: "on", false: "off"}[w.enforced])
}
