package driver

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster/home"
	"github.com/bucketshift/bucketshift/internal/cluster/maintenance"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/engine/replica"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

// syncer takes a group through the phases up to the commit point, while its replica runs.
type syncer struct {
	*run
	copy *replica.Replica

	tries      int64
	intents    intents
	rechecked  time.Time      // see clearToCutOver
	rehearsed  bool           // the last try has moved its wave, which leaves all as ready as a rehearsal would
	lastWave   bool           // no further one follows in this attempt
	yieldUntil time.Time      // see maxYield
	reporting  sync.WaitGroup // see reportPhase
}

// replicate is an attempt's work for moves that are neither cut over nor cancelled.
func (r *run) replicate(ctx context.Context) (nextStep, error) {
	started, err := r.startReplica(ctx)
	if err != nil {
		return stop, err
	}
	r.running.Store(started)
	r.replicating = true
	s := &syncer{run: r, copy: started}
	r.Tasks.Every(ctx, attempt.ProbeInterval, s.measureLag)
	s.repairHomes(ctx)
	if err := s.phases(ctx); err != nil || len(r.departed) == 0 {
		return leave, err
	}
	r.goals.know(possible)
	handover, err := started.Retire(ctx)
	if err != nil {
		return stop, err
	}
	gone := r.only(r.moves.among(r.departed))
	r.replicating, r.departed = false, nil
	time.Sleep(time.Until(s.yieldUntil))
	return gone.nextStepFor(gone.finish(ctx, handover))
}

// After a pause, the writers that waited arrive all at once. They go first, for as long
// as they have waited and at most this long: what is left to do may include reading the old copy.
const maxYield = 20 * time.Millisecond

// phases returns once nobody needs this driver, or once buckets have been cut over and no further wave is at hand.
func (s *syncer) phases(ctx context.Context) error {
	defer s.reporting.Wait()
	phase := catalog.CatchingUp
	copying, err := s.copy.Copying(ctx)
	if copying {
		phase = catalog.Copying
	}
	for err == nil {
		s.reportPhase(phase)
		switch phase {
		case catalog.Copying:
			phase, err = catalog.CatchingUp, s.copy.Copy(ctx)
		case catalog.CatchingUp:
			phase, err = catalog.Verifying, s.catchUp(ctx)
		case catalog.Verifying:
			phase, err = s.verify(ctx)
		}
		if err == nil && phase == catalog.Ready {
			var mustCompare bool
			if mustCompare, err = s.hold(ctx); !mustCompare {
				return err
			}
			phase = catalog.Verifying
		}
	}
	return err
}

// reportPhase writes a phase to the catalog while its work begins, since no work depends on that record.
func (s *syncer) reportPhase(phase catalog.Phase) {
	s.reporting.Wait()
	s.reporting.Go(func() {
		if err := s.goals.setPhase(phase); err != nil {
			s.Tasks.End(err)
		}
	})
}

func (s *syncer) catchUp(ctx context.Context) error {
	err := s.copy.CatchUp(ctx)
	for err == nil && !s.copy.Provable() {
		s.goals.ready()
		if err = retry.Sleep(ctx, replica.RoundInterval); err == nil {
			err = s.copy.Reread(ctx)
		}
	}
	return err
}

// verify compares the ranges that are not proven, or all of them if a verify was asked for. If it returns Ready, it has recorded that phase.
func (s *syncer) verify(ctx context.Context) (_ catalog.Phase, err error) {
	all := s.goals.members()
	head := all.head()
	var repaired int64
	if head.RepairAsked > head.VerifyAnswered {
		if repaired, err = s.copy.Repair(ctx); err != nil {
			return "", err
		}
	}
	proof, err := s.copy.Compare(ctx, head.VerifyAsked > head.VerifyAnswered)
	if err != nil {
		return "", err
	}
	if needsComparing(proof, all) {
		if err := checkReportRoom(proof, all); err != nil {
			return "", err
		}
		s.log.Info().Msg("more keys changed than can be tracked; comparing their ranges again")
		s.Meter.Wait(monitor.ForRepair, "a quieter moment: more keys change than can be tracked", monitor.AwaitQuiet)
		return catalog.CatchingUp, nil
	}
	s.failures, proof.Report.Repaired = 0, repaired
	showBlockers(s.Meter, all, proof.Report)
	s.reporting.Wait() // or the earlier phase could replace this one
	if err := s.goals.lease.Answer(head.VerifyAsked, proof.Report, s.goals.progress()); err != nil || head.VerifyAsked == head.VerifyAnswered {
		return catalog.Ready, err
	}
	_, err = s.goals.refresh()
	return catalog.Ready, err
}

// hold keeps the group in sync and proven, and cuts over the buckets whose goal that is. It reports whether ranges must be compared.
func (s *syncer) hold(ctx context.Context) (mustCompare bool, err error) {
	// This may read whole tables, which is not to count against a cutover's time. What it finds is found again then.
	if _, err := s.copy.FindUnclassified(ctx); err != nil {
		return false, err
	}
	hook.At(hook.Ready)
	pauses := retry.For(defaultStall)
	// The comparison has just ended with a round, so the first look needs none.
	for look := s.copy.Proof; !s.lastWave; look = s.copy.Round {
		all, unchanged := s.goals.current()
		wanted := all.where(wantsCutover)
		// One pass over each table seals all the old copies, so that waits until no further wave is at hand.
		if s.satisfied(all) || len(s.departed) > 0 && !s.waves.fresh(wanted) {
			break
		}
		// A cancel that has just withdrawn a try comes before the next one.
		if err := s.checkGoals(ctx); err != nil {
			return false, err
		}
		if err := s.intents.keepOnly(ctx, s.Pair, wanted); err != nil {
			return false, err
		}
		var proof replica.Proof
		var maintained string
		err := pipeline.Both(func() (err error) { proof, err = look(ctx); return err }, func() (err error) {
			if wanted != nil {
				maintained, err = maintenance.Running(ctx, s.Source.Bulk)
			}
			return err
		})
		if err != nil {
			return false, err
		}
		action := nextWhenReady(readyFacts{
			wanted: wanted != nil, departed: len(s.departed) > 0, obstructed: maintained != "" || proof.Survey.Obstacle() != "",
			mustCompare: all.head().VerifyAsked > all.head().VerifyAnswered || needsComparing(proof, all),
		})
		if action == sealDeparted || action == compareRanges {
			return action == compareRanges, nil
		}
		showBlockers(s.Meter, all, proof.Report)
		if wanted != nil {
			s.goals.ready()
		}
		// A sleep for these goals must end with them.
		sleep := func(d time.Duration) {
			select {
			case <-ctx.Done():
			case <-unchanged.Done():
			case <-time.After(d):
			}
		}
		if action == tryCutover {
			err = s.tryCutover(ctx, wanted, proof, pauses, sleep)
		} else {
			s.Meter.Wait(monitor.ForFence, maintained, monitor.LetMigrationEnd)
			s.Meter.EndWait(monitor.ForStandby)
			pauses.Reset()
			err = s.intents.keepOnly(ctx, s.Pair, nil)
			sleep(replica.RoundInterval)
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return false, err
		}
	}
	return false, nil
}

// measureLag shows the lag, and delays the buckets' writers if it may.
func (s *syncer) measureLag(ctx context.Context) error {
	if s.goals.commitPoint() == possible {
		return nil
	}
	slot, err := s.Source.Slot.State(ctx, s.Source.Light)
	if err == nil {
		all := s.goals.members()
		facts := monitor.LagFacts{Source: s.Source.Name, Written: slot.Flushed, MayDelay: all.head().Options.ThrottleWriters, MaxPause: s.goals.maxPause(all)}
		facts.Applied, facts.Neighbours = s.copy.Lag()
		if delay, tell := s.lag.Measure(s.Meter, facts); tell {
			err = s.Claim.Throttle(ctx, s.Source.Light, delay)
		}
	}
	if s.goals.commitPoint() == possible {
		return nil
	}
	return err
}

const homeInterval = time.Second

// repairHomes repairs the target's copies of home tables if the move waits for them and they are stale,
// as after a failover of either shard, or if drain has ended their subscriptions.
func (s *syncer) repairHomes(ctx context.Context) {
	for _, name := range slices.DeleteFunc(home.Shards(s.Config.Tables), func(name string) bool { return name == s.Target.Name }) {
		failures := retry.ForEach[string](homeInterval, time.Minute)
		s.Tasks.Every(ctx, homeInterval, func(ctx context.Context) error {
			if behind, err := s.copy.Behind(ctx); !behind || failures.Resting(name) != nil {
				return err
			}
			repaired, err := s.cluster.RepairHome(ctx, name, s.Target.Name, home.Repair{Revive: true})
			if repaired != nil {
				s.log.Info().Msg(repaired.String())
			}
			if failures.Record(name, err); err != nil && ctx.Err() == nil {
				s.log.Warn().Msg(err.Error())
			}
			return nil
		})
	}
}
