package rebalance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/planner"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// [auto] does not flap, because no merge can undo a split: the smallest piece that it cuts is twice the largest pair that it merges.
const (
	leastPiece = 1.0 / 4 // of split_above
	leastLoad  = 1.0 / 5 // of a shard's share
	// Without split_above, a plan cuts off no less than this.
	defaultLeastBytes = 64 << 20
	// A bucket that has moved is not moved again for this many rounds.
	restingRounds = 10
	// Fewer changes a minute than this, on all shards together, are not worth evening out.
	quietLoad = 600
	// A round makes up to this many splits, and as many merges.
	maxSplits = 16
)

// round is one round of [auto].
type round struct {
	cluster *cluster.Cluster
	config.Auto
	notify func(Decision)
	survey *survey
	exempt map[string]bool // buckets that are pinned, isolated or moving
}

// Auto makes a round if one is due. Of several processes, one does. notify receives each decision.
func Auto(ctx context.Context, c *cluster.Cluster, notify func(Decision)) error {
	r := &round{cluster: c, Auto: *c.Config.Auto, notify: notify}
	due, err := c.Catalog.DB.Exec(ctx, `
		INSERT INTO bucketshift.auto_round AS r (began) SELECT now() WHERE NOT EXISTS (SELECT FROM bucketshift.auto_round WHERE began > now() - $1::interval)
		ON CONFLICT (only_row) DO UPDATE SET began = now() WHERE r.began <= now() - $1::interval`, time.Duration(r.Every))
	if err != nil || due.RowsAffected() == 0 {
		return c.Catalog.Explain(err)
	}
	return c.Catalog.Deciding(ctx, func(ctx context.Context) error { // a round may outlast "every"
		if free, err := r.mayDecide(ctx); err != nil || !free {
			return err
		}
		err := r.decide(ctx)
		// A server that does not answer may do so next time, and has kept nothing half done.
		if err == nil || ctx.Err() != nil || pg.Transient(err) || errors.Is(err, ErrLive) {
			return err
		}
		return r.note(ctx, Decision{Action: Halt, What: "[auto]", Reason: refusal.From(err).Problem})
	})
}

func (r *round) note(ctx context.Context, d Decision) error {
	r.notify(d)
	return record(ctx, r.cluster, d)
}

// mayDecide is false while a run is live, or after a failure. If a run that [auto] started has failed, it records that.
func (r *round) mayDecide(ctx context.Context) (bool, error) {
	status, err := ReadAuto(ctx, r.cluster, 1)
	if err != nil || status.Stopped != nil {
		return false, err
	}
	run, err := readRun(ctx, r.cluster, Latest)
	if err != nil || run == nil {
		return err == nil, err
	}
	ours := len(status.Decisions) > 0 && status.Decisions[0].Action == StartRun && *status.Decisions[0].Run == run.ID
	if ours && (run.State == Stopped || run.State == Cancelled) {
		return false, r.note(ctx, Decision{Action: Halt, What: "[auto]", Reason: refusal.From(run.Outcome()).Problem, Run: &run.ID})
	}
	return !run.Live, nil
}

func (r *round) decide(ctx context.Context) error {
	if err := r.measure(ctx); err != nil {
		return err
	}
	if r.SplitAbove > 0 {
		split, err := r.splitLarge(ctx)
		if err != nil {
			return err
		}
		merged, err := r.mergeTiny(ctx)
		if err == nil && r.Rebalance && split+merged > 0 {
			err = r.measure(ctx)
		}
		if err != nil {
			return err
		}
	}
	if !r.Rebalance {
		return nil
	}
	return r.evenOut(ctx)
}

func (r *round) measure(ctx context.Context) (err error) {
	c := r.cluster
	var options surveyOptions
	if planner.Measure(r.By) == planner.ByLoad {
		options.window = min(DefaultLook, time.Duration(r.Every))
	}
	if r.survey, err = takeSurvey(ctx, c, options); err != nil {
		return err
	}
	live, err := c.Catalog.Live(ctx)
	if err != nil {
		return err
	}
	isolated, err := configured(ctx, c, "isolated", c.Config.Isolated)
	if err == nil {
		r.exempt, err = pinnedAmong(ctx, c, r.survey.names(), append(catalog.Buckets(live), isolated...)...)
	}
	return err
}

func (r *round) splitLarge(ctx context.Context) (made int, _ error) {
	space := r.cluster.Space
	for _, entry := range r.survey.byKey {
		size := r.survey.buckets[entry.Value.Bucket]
		if size.Bytes <= int64(r.SplitAbove) || r.exempt[size.Bucket] || entry.Hi == space.Next(entry.Lo) || made == maxSplits {
			continue
		}
		sizes, err := keySizes(ctx, r.cluster, size.Shard, size.Bucket)
		if err != nil {
			return made, err
		}
		parts := min(maxSplits, int(math.Ceil(float64(size.Bytes)/float64(r.SplitAbove))))
		cut := sizes.cut(space, entry.Interval, planner.BySize, evenly(parts)...)
		if cut.Points == nil {
			continue
		}
		if _, err := r.cluster.Split(ctx, size.Bucket, cut.Points, splitTimeout); err != nil {
			return made, err
		}
		made, r.exempt[size.Bucket] = made+1, true
		reason := strings.TrimSuffix(fmt.Sprintf("it has %s, and split_above is %s; %s", config.Bytes(size.Bytes), r.SplitAbove, cut.Note), "; ")
		split := Split{size.Bucket, size.Shard, keyspace.Names(entry.Cut(cut.Points...))}
		if err := r.note(ctx, Decision{Action: SplitBucket, What: split.String(), Reason: reason}); err != nil {
			return made, err
		}
	}
	return made, nil
}

func (r *round) totalLoad() (total int64) {
	for _, load := range r.survey.load {
		total += load
	}
	return total
}

// mergeTiny merges nothing if [auto] balances by count, since every merge would upset that balance.
func (r *round) mergeTiny(ctx context.Context) (made int, _ error) {
	s, mostBytes := r.survey, int64(float64(r.SplitAbove)*leastPiece/2)
	mostLoad := int64(float64(r.totalLoad()) / float64(len(r.cluster.Config.Shards)) * leastLoad / 2)
	for i := 1; i < len(s.byKey) && made < maxSplits && planner.Measure(r.By) != planner.ByCount; i++ {
		a, b := s.byKey[i-1].Value, s.byKey[i].Value
		bytes := s.buckets[a.Bucket].Bytes + s.buckets[b.Bucket].Bytes
		free := func(g fence.Guard) bool { return g.State == fence.Active && !g.Frozen && !r.exempt[g.Bucket] }
		if a.Owner != b.Owner || !free(a) || !free(b) || bytes >= mostBytes || s.load[a.Bucket]+s.load[b.Bucket] > mostLoad {
			continue
		}
		if _, err := r.cluster.Merge(ctx, a.Bucket, b.Bucket, splitTimeout); err != nil {
			return made, err
		}
		made, i = made+1, i+1
		err := r.note(ctx, Decision{
			Action: MergeBuckets, What: fmt.Sprintf("%s and %s on %s", a.Bucket, b.Bucket, a.Owner),
			Reason: fmt.Sprintf("together they have %s, and split_above is %s", config.Bytes(bytes), r.SplitAbove),
		})
		if err != nil {
			return made, err
		}
	}
	return made, nil
}

func (r *round) evenOut(ctx context.Context) error {
	c := r.cluster
	request := Request{By: planner.Measure(r.By), Threshold: DefaultThreshold, leastLoad: leastLoad, leastBytes: cmp.Or(int64(float64(r.SplitAbove)*leastPiece), defaultLeastBytes)}
	if request.By == planner.ByLoad && r.totalLoad() < quietLoad {
		return nil
	}
	const moved = `SELECT DISTINCT bucket FROM bucketshift.move WHERE cutover_at > now() - $1::interval`
	var err error
	if request.resting, err = pg.Column[string](ctx, c.Catalog.DB, moved, restingRounds*time.Duration(r.Every)); err != nil {
		return err
	}
	plan, err := r.survey.plan(ctx, c, request)
	if err != nil || len(plan.Moves) == 0 {
		return err
	}
	run, err := Start(ctx, c, plan, Options{Limits: Limits{MaxPauseMS: Milliseconds(time.Duration(r.CanaryPause)), MaxLatencyMS: Milliseconds(time.Duration(r.CanaryLatency))}})
	if err != nil {
		return err
	}
	reason := fmt.Sprintf("by %s, the furthest shard is %.0f%% from its share, and will be %.0f%%", plan.By, 100*plan.Spread.Before, 100*plan.Spread.After)
	for _, split := range plan.Splits {
		if err := r.note(ctx, Decision{Action: SplitBucket, What: split.String(), Reason: "no placement of whole buckets is even enough by " + r.By}); err != nil {
			return err
		}
	}
	what := fmt.Sprintf("%d, with %s of %s", run.ID, english.Plural(len(plan.Moves), "move", ""), config.Bytes(plan.Bytes))
	return r.note(ctx, Decision{Action: StartRun, What: what, Reason: reason, Run: &run.ID})
}
