package failover

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

const (
	// A bucket needs a round each to cut, to close, to cut and to open. The others are for guards that change meanwhile.
	maxRounds = 7
	// One call waits this long for standbys, and for a transaction that keeps a second owner open.
	waitTimeout = 2 * time.Second
)

// Request says what to look at.
type Request struct {
	Buckets []string         // nil for all
	Silent  map[string]error // shards that have just failed to answer, and are not to be waited for again
	// Owner, if given, gets a bucket that needs recovery, whatever the epochs say.
	Owner string
	// Cautious leaves a bucket alone if a shard may have accepted writes that it should not have.
	Cautious bool
}

// Step is one thing that Recover has done.
type Step struct {
	Bucket  string `json:"bucket"`
	Outcome string `json:"outcome"`
}

// Result is how things stand.
type Result struct {
	Steps     []Step
	Unsettled []cluster.Unsettled
	// Revived is the groups that have a cancel to finish.
	Revived []int64
	Silent  map[string]error
	// Obstacles say why each bucket is still unsettled. An obstacle whose status is Failed may go away by itself.
	Obstacles map[string]*refusal.Refusal
}

// Obstacle is the first of them, or nil.
func (r Result) Obstacle() *refusal.Refusal {
	if len(r.Unsettled) == 0 {
		return nil
	}
	return r.Obstacles[r.Unsettled[0].Bucket]
}

// work is the statements of one transaction.
type work func(ctx context.Context, tx pgx.Tx) error

type recovery struct {
	reader
	request   Request
	result    Result
	obstacles map[string]*refusal.Refusal // by bucket
	outdated  map[string]bool             // the buckets whose guards have changed since this round's verdict
}

func newRecovery(c *cluster.Cluster, request Request) *recovery {
	r := &recovery{reader: reader{c, map[string]error{}}, request: request, obstacles: map[string]*refusal.Refusal{}}
	maps.Copy(r.silent, request.Silent)
	r.result = Result{Steps: []Step{}, Unsettled: []cluster.Unsettled{}, Silent: r.silent, Obstacles: map[string]*refusal.Refusal{}}
	return r
}

// Survey finds the buckets that need recovery, and changes nothing.
func Survey(ctx context.Context, c *cluster.Cluster, request Request) Result {
	r := newRecovery(c, request)
	return r.report(r.verdicts(ctx, r.snapshots(r.read(ctx, request.Buckets), request.Buckets)))
}

// Recover repairs what it can without a long wait. It is safe to repeat, and to kill.
func Recover(ctx context.Context, c *cluster.Cluster, request Request) (Result, error) {
	r := newRecovery(c, request)
	for round := 1; ; round++ {
		snapshots := r.snapshots(r.read(ctx, request.Buckets), request.Buckets)
		verdicts := r.verdicts(ctx, snapshots)
		r.outdated = map[string]bool{}
		ready := r.unblocked(verdicts)
		if len(ready) == 0 || round > maxRounds {
			err := r.repairMoves(ctx, snapshots, verdicts)
			return r.report(verdicts), cmp.Or(context.Cause(ctx), err)
		}
		for _, step := range []func(context.Context, []verdict) error{r.close, r.takeOver, r.awaitLaterMoves, r.withdraw, r.open} {
			if err := step(ctx, ready); err != nil {
				return r.report(verdicts), err
			}
		}
	}
}

func (r *recovery) verdicts(ctx context.Context, snapshots map[string]snapshot) (verdicts []verdict) {
	snapshots = r.consistent(ctx, snapshots, func(s snapshot) bool { return !judge("", s, r.answers).sound() })
	for _, bucket := range slices.Sorted(maps.Keys(snapshots)) {
		v := judge(bucket, snapshots[bucket], r.answers)
		v.Bucket = bucket
		if chosen := v.snapshot.on(r.request.Owner); v.Kind != "" && chosen.State != fence.Absent {
			v = v.opening(chosen)
		} else if v.Kind != "" && r.request.Owner != "" {
			v.obstacle = refusal.New(refusal.Refused, "%s does not answer, or has never had bucket %s", r.request.Owner, refusal.Arg(bucket)).Then("name a shard that has its rows")
		}
		if r.request.Cautious && (v.Kind == cluster.TwoOwners || v.Kind == cluster.Behind) {
			v.obstacle = refusal.New(refusal.Refused, "%s", v.Problem).Then(`%s; see docs/guides/failover.md`, v.Remedy)
		}
		verdicts = append(verdicts, v)
	}
	return verdicts
}

func (r *recovery) report(verdicts []verdict) Result {
	for _, v := range verdicts {
		if v.Kind != "" {
			r.result.Unsettled = append(r.result.Unsettled, v.Unsettled)
			r.result.Obstacles[v.Bucket] = cmp.Or(v.obstacle, r.obstacles[v.Bucket], refusal.New(refusal.Failed, "%s", v.Problem).Then("%s", v.Remedy))
		}
	}
	return r.result
}

func (r *recovery) block(v verdict, awaited string) {
	r.obstacles[v.Bucket] = refusal.New(refusal.Failed, "%s; recover is waiting for %s", v.Problem, awaited).
		Then("when that is over, %s", refusal.Run(refusal.Recover, "recover %s", refusal.Arg(v.Bucket)))
}

// byGuard groups verdicts by the guards that they name. Unless buckets are intervals, each guard has one verdict.
func byGuard(verdicts []verdict, named func(verdict) []fact) (guards []fact, of map[guardID][]verdict) {
	of = map[guardID][]verdict{}
	for _, v := range verdicts {
		for _, f := range named(v) {
			if of[f.id()] == nil {
				guards = append(guards, f)
			}
			of[f.id()] = append(of[f.id()], v)
		}
	}
	return guards, of
}

// close comes first, and needs no other shard: it can only take a second owner away.
func (r *recovery) close(ctx context.Context, verdicts []verdict) error {
	doubted := map[string][]rewrite{}
	rivals, of := byGuard(verdicts, func(v verdict) []fact { return v.close })
	for _, f := range rivals {
		var err error
		switch v := of[f.id()][0]; {
		case f.inDoubt && f.Epoch < v.lead.Epoch:
			doubted[f.shard] = append(doubted[f.shard], recommit(f))
		case f.Bucket != v.Bucket:
			err = r.cut(ctx, f, of[f.id()])
		default:
			err = r.closeRival(ctx, v, f)
		}
		if err != nil {
			return fmt.Errorf("closing the guard on %s: %w", f.shard, err)
		}
	}
	return r.rewrite(ctx, doubted)
}

func (r *recovery) closeRival(ctx context.Context, v verdict, f fact) error {
	move, err := r.moveFrom(ctx, v, f)
	if err != nil {
		return err
	}
	var done []Step
	err = r.fenced(ctx, f, []verdict{v}, func(ctx context.Context, tx pgx.Tx) (err error) {
		done, err = apply(ctx, tx, []rewrite{closing(f, v.lead, move)})
		return err
	})
	if err == nil && r.obstacles[v.Bucket] == nil {
		r.result.Steps = append(r.result.Steps, done...)
	}
	return err
}

// fenced changes a guard that may have writers inside. If they stay too long, the verdicts are blocked.
func (r *recovery) fenced(ctx context.Context, f fact, verdicts []verdict, change work) error {
	return r.onShard(ctx, f.shard, func(conn *pgx.Conn) error {
		limit, obstacle := r.cluster.Config.MaxPause, "its writers"
		waiting, cancel := context.WithTimeout(ctx, waitTimeout+limit)
		defer cancel()
		err := fence.Patiently(waiting, conn, f.Bucket, limit, func(reason string) { obstacle = reason }, func() error {
			return r.commit(ctx, conn, []int64{f.Move}, func(ctx context.Context, tx pgx.Tx) error {
				if _, err := tx.Exec(ctx, `SELECT bucketshift.stop_writers(ARRAY[$1], $2)`, f.Bucket, limit.Milliseconds()); err != nil {
					return err
				}
				return change(ctx, tx)
			})
		})
		if err == nil || waiting.Err() == nil || ctx.Err() != nil {
			return err
		}
		for _, v := range verdicts {
			r.block(v, obstacle+" on "+f.shard)
		}
		return nil
	})
}

// moveFrom finds the move that took a bucket from a shard which has forgotten that. Failing one, it takes a new id.
func (r *recovery) moveFrom(ctx context.Context, v verdict, f fact) (int64, error) {
	past, err := r.cluster.Catalog.Past(ctx, []string{v.Bucket})
	if err != nil {
		return 0, err
	}
	for _, m := range slices.Backward(past) {
		if m.Source == f.shard && m.Group >= f.Move && (m.CutOver() || m.Live && v.snapshot.on(m.Target).Move == m.Group && v.snapshot.on(m.Target).Owns()) {
			return m.Group, nil
		}
	}
	above, err := r.cluster.LastMove(ctx, seq.Map(v.snapshot, func(f fact) string { return f.shard })...)
	if err != nil {
		return 0, err
	}
	for _, each := range v.snapshot {
		above = max(above, each.Move)
	}
	return r.cluster.Catalog.NewID(ctx, above)
}

func (r *recovery) takeOver(ctx context.Context, verdicts []verdict) error {
	sources, _ := byGuard(verdicts, func(v verdict) []fact { return v.leadIf(v.takeOver) })
	for _, f := range sources {
		target, err := r.cluster.Shard(ctx, f.Owner)
		if err != nil {
			return err
		}
		asking, cancel := context.WithTimeout(ctx, askTimeout)
		err = fence.TakeOver(asking, target.DB, f.Bucket, f.Token)
		cancel()
		if err == nil {
			r.result.Steps = append(r.result.Steps, Step{f.Bucket, f.Owner + " has taken it over"})
		} else if !strings.HasPrefix(pg.Code(err), "BS") { // the next round looks at a guard that has changed
			return pg.Unreachable(f.Owner, err)
		}
	}
	return nil
}

// awaitLaterMoves holds a bucket back if the catalog knows of a later move of it to a shard that does not answer.
// Any other silent shard need not keep its writers waiting.
func (r *recovery) awaitLaterMoves(ctx context.Context, verdicts []verdict) error {
	if len(r.silent) == 0 || r.request.Owner != "" || !slices.ContainsFunc(verdicts, func(v verdict) bool { return v.open }) {
		return nil
	}
	arrivals, err := r.cluster.Catalog.Arrivals(ctx, slices.Collect(maps.Keys(r.silent)))
	for _, v := range verdicts {
		for _, m := range arrivals {
			if v.open && m.Group > v.lead.Move && r.cluster.Space.Overlap(m.Bucket, v.Bucket) {
				r.block(v, m.Target+", which does not answer and has had a later move of it")
			}
		}
	}
	return err
}

// withdraw removes offers, so that no target can be taken over, nor any standby that may take its place.
func (r *recovery) withdraw(ctx context.Context, verdicts []verdict) error {
	targets, of := byGuard(r.unblocked(verdicts), func(v verdict) []fact { return v.offers })
	byShard := map[string][]fact{}
	for _, f := range targets {
		if r.answers(f.shard) {
			byShard[f.shard] = append(byShard[f.shard], f)
		}
	}
	for shard, seen := range byShard {
		if err := r.onShard(ctx, shard, func(conn *pgx.Conn) error { return r.withdrawOn(ctx, conn, seen, of) }); err != nil {
			return fmt.Errorf("withdrawing the cutover's token on %s: %w", shard, err)
		}
	}
	return nil
}

func (r *recovery) withdrawOn(ctx context.Context, conn *pgx.Conn, seen []fact, of map[guardID][]verdict) error {
	shard := seen[0].shard
	var buckets []string
	var moves []int64 // of the sources that are to open
	for _, f := range seen {
		buckets = append(buckets, f.Bucket)
		for _, v := range of[f.id()] {
			if v.open {
				moves = append(moves, v.lead.Move)
			}
		}
	}
	if err := r.commit(ctx, conn, moves, func(ctx context.Context, tx pgx.Tx) error { return withdrawOffers(ctx, tx, seen) }); err != nil || moves == nil {
		return err
	}
	facts, err := readFacts(ctx, conn, shard, buckets)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	server, err := r.cluster.Config.Shard(shard)
	if err != nil {
		return err
	}
	lagging, err := Standbys{Shard: shard, DB: conn, Since: slices.Min(moves), Hosts: pg.Hosts(server)}.Await(ctx, waitTimeout)
	now := byName(facts)
	for _, was := range seen {
		for _, v := range of[was.id()] {
			if f := now[was.Bucket].on(shard); f.State != was.State || f.Epoch != was.Epoch || f.offer != "" { // a client was quicker
				r.outdated[v.Bucket] = true
			} else if lagging != "" {
				r.block(v, string(lagging))
			}
		}
	}
	return err
}

func (r *recovery) unblocked(verdicts []verdict) []verdict {
	return seq.Filter(verdicts, func(v verdict) bool {
		return v.obstacle == nil && r.obstacles[v.Bucket] == nil && !r.outdated[v.Bucket]
	})
}

func (r *recovery) open(ctx context.Context, verdicts []verdict) error {
	leads := func(v verdict) []fact { return v.leadIf(v.open) }
	owners, all := byGuard(verdicts, leads)
	_, ready := byGuard(r.unblocked(verdicts), leads)
	byShard := map[string][]rewrite{}
	for _, f := range owners {
		switch segments := ready[f.id()]; {
		case len(segments) < len(all[f.id()]):
		case r.cluster.Space.Covers(seq.Map(segments, func(v verdict) string { return v.Bucket }), f.Bucket):
			byShard[f.shard] = append(byShard[f.shard], opening(f, segments))
		case f.inDoubt: // its other segments are blocked, or will close it
		default:
			if err := r.cut(ctx, f, segments); err != nil {
				return fmt.Errorf("splitting the guard row on %s: %w", f.shard, err)
			}
		}
	}
	if len(byShard) > 0 {
		hook.At(hook.BeforeReopen)
	}
	return r.rewrite(ctx, byShard)
}

// rewrite is for guards that need no fence: they refuse writers, or go on accepting them.
func (r *recovery) rewrite(ctx context.Context, byShard map[string][]rewrite) error {
	for shard, rewrites := range byShard {
		moves := seq.Map(rewrites, func(w rewrite) int64 { return w.WasMove })
		var done []Step
		err := r.onShard(ctx, shard, func(conn *pgx.Conn) error {
			return r.commit(ctx, conn, moves, func(ctx context.Context, tx pgx.Tx) (err error) {
				done, err = apply(ctx, tx, rewrites)
				return err
			})
		})
		if err != nil {
			return fmt.Errorf("changing guards on %s: %w", shard, err)
		}
		r.result.Steps = append(r.result.Steps, done...)
	}
	return nil
}

// commit also ends the attempts of the moves' drivers, which must begin again from what the guards then say.
func (r *recovery) commit(ctx context.Context, conn *pgx.Conn, moves []int64, change work) error {
	ctx, cancel := context.WithTimeout(ctx, 3*askTimeout+r.cluster.Config.MaxPause)
	defer cancel()
	return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if err := endAttempts(ctx, tx, moves); err != nil {
			return err
		}
		return change(ctx, tx)
	})
}
