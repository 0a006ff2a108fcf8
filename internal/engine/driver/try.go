package driver

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/cutover"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/engine/replica"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

// tryCutover makes one try at a wave of the wanted buckets, and backs off if that fails.
func (s *syncer) tryCutover(ctx context.Context, wanted members, proof replica.Proof, pauses *retry.Backoff, sleep func(time.Duration)) error {
	waited := len(s.waves.inside) > 0
	if err := s.waves.lookInside(ctx, s.Source.Bulk, s.goals); err != nil {
		return err
	}
	tried := s.waves.next(wanted)
	if tried == nil {
		s.showTransactions(wanted[0])
		err := s.intents.keepOnly(ctx, s.Pair, nil)
		sleep(pollInterval)
		return err
	}
	var safe, cleared bool
	err := attempt.Together(ctx,
		func(ctx context.Context) (err error) { safe, err = s.intents.set(ctx, s.Pair, wanted); return err },
		func(ctx context.Context) (err error) { cleared, err = s.clearToCutOver(ctx, wanted); return err })
	if err != nil || !safe || !cleared || time.Since(s.rechecked) > 2*recheckInterval { // the intents may have waited long for a standby
		s.rehearsed = false
		s.Hurry(false)
		return err
	}
	if waited && len(s.waves.inside) == 0 {
		s.Meter.Wait(monitor.ForFence, "another attempt at the cutover, after a long transaction", monitor.NoneYet)
	}
	began, limit := time.Now(), s.goals.maxPause(tried)
	outcome, err := s.rehearseAndPause(ctx, wanted, tried, proof)
	s.rehearsed = outcome != nil && (outcome.Kind == cutover.Moved || outcome.Kind == cutover.Busy && len(tried) > 1)
	s.Hurry(s.rehearsed && !s.lastWave)
	if err != nil || outcome == nil {
		return err
	}
	var why string
	switch outcome.Kind {
	case cutover.Moved:
		s.waves.missed(tried, outcome.Wave)
		s.intents.forget(outcome.Wave)
		s.failures = 0
		s.Meter.EndWait(monitor.ForFence)
		pauses.Reset()
		return nil
	case cutover.Unknown:
		problem := "the cutover's COMMIT failed, and its outcome is unknown: " + outcome.Cause.Error()
		s.log.Warn().Msg(problem)
		s.unanswered = tried.buckets()
		return cmp.Or(s.Note(problem), attempt.ErrRestart)
	case cutover.Failed:
		return outcome.Cause
	case cutover.Withdrawn:
		return nil
	case cutover.Redefined:
		why = "a table has changed"
	case cutover.Unproven:
		why = "the copies were not shown to be equal"
	case cutover.TooSlow:
		why = "the last attempt exceeded max_pause, " + limit.String()
		s.showTooShort(tried, why, limit)
	case cutover.Busy:
		why = "a transaction in the bucket stayed open too long"
		if s.waves.missed(tried, nil); len(tried) > 1 {
			return nil // nobody has waited
		}
		if err := s.waves.lookInside(ctx, s.Source.Bulk, s.goals, tried[0].Bucket); err != nil || s.waves.fresh(wanted) {
			return err
		}
		s.showTransactions(tried[0])
	}
	if err := s.intents.keepOnly(ctx, s.Pair, nil); err != nil {
		return err
	}
	// Writers get at least as long to themselves as they have just waited, and longer after each try.
	sleep(min(time.Since(began), limit) + pauses.Next())
	return s.Note("a cutover backed off: " + why)
}

// showTransactions names those that keep a bucket's fence out, if there are any.
func (s *syncer) showTransactions(m catalog.Move) {
	if len(s.waves.inside) == 0 {
		return
	}
	remedy := monitor.EndTransaction
	if pause := s.goals.advisePause(m.Bucket, 0); pause > s.goals.maxPause(members{m}) {
		tune := refusal.Run(refusal.Tune, "tune %s", refusal.Arg(m.Bucket)).With(refusal.MaxPause, pause.String())
		remedy = refusal.Advise("%s. If such transactions never stop, %s", remedy, tune)
	}
	s.Meter.Wait(monitor.ForFence, longTransactions(s.waves.inside, s.moves), remedy)
}

// showTooShort says that a pause takes longer than some moves allow.
func (s *syncer) showTooShort(tried members, why string, took time.Duration) {
	pause := cmp.Or(config.PauseFor(took), config.LongestPause)
	for _, m := range tried {
		s.goals.advisePause(m.Bucket, pause)
	}
	tune := refusal.Command(refusal.Tune, "tune %s", refusal.Arg(tried[0].Bucket)).With(refusal.MaxPause, pause.String())
	s.Meter.Wait(monitor.ForFence, "a quieter moment: "+why, refusal.Advise("wait until the bucket has fewer writes, or raise max_pause: %s", tune))
}

// rehearseAndPause stops the writers of the tried buckets, unless the rehearsal shows that to be of no use. It then returns nil.
func (s *syncer) rehearseAndPause(ctx context.Context, wanted, tried members, proof replica.Proof) (*cutover.Outcome, error) {
	if !s.rehearsed {
		if err := s.copy.CheckHomeParents(ctx); err != nil {
			return nil, err
		}
		if err := s.copy.RefreshShared(ctx); err != nil {
			return nil, err
		}
	}
	conn, err := s.Source.Bulk.Acquire(ctx) // for the fence
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	s.Hurry(true)
	limit, quick := s.goals.maxPause(tried), true
	var done replica.Rehearsal
	err = pipeline.Both(func() error { return s.Claim.Rehearse(ctx, conn, limit) }, func() (err error) {
		if !s.rehearsed {
			done, err = s.copy.Rehearse(ctx, func(tx *pipeline.Tx) { s.Claim.Offer(tx, s.newTry(nil), fence.Wave{}) })
		}
		return err
	})
	if err != nil || done.Redefined {
		return nil, err
	}
	if !s.rehearsed {
		if proof, quick = done.Proof, done.Took <= limit; !quick {
			s.showTooShort(tried, fmt.Sprintf("catching up takes %s, and max_pause is %s", done.Took.Round(time.Millisecond), limit), done.Took)
			_ = retry.Sleep(ctx, pollInterval) // an ended context shows at its next use
		}
	}
	if refused, err := s.refuseBlocked(ctx, wanted, proof); err != nil || refused || !quick || !proof.Complete || proof.Waiting {
		return nil, err
	}
	hook.At(hook.BeforeFence)
	return s.betweenHooks(ctx, wanted, tried, func() (outcome *cutover.Outcome, err error) {
		err = s.copy.Exclusively(ctx, func(stopped replica.Exclusive) (err error) {
			outcome, err = s.pause(ctx, stopped, conn, tried, proof.Unguarded)
			return err
		})
		return outcome, err
	})
}

func (s *syncer) newTry(buckets []string) fence.Try {
	s.tries++
	return fence.NewTry(s.tries, buckets)
}

// pause is the try itself, and all that must follow it before the streams may go on.
// judged is the unguarded writes that have been let pass. The stream has gone on since, and may have shown more.
func (s *syncer) pause(ctx context.Context, stopped replica.Exclusive, conn *pgxpool.Conn, tried members, judged change.Skips) (*cutover.Outcome, error) {
	// Read anew, since whoever was told that a pause or cancel is recorded must not see a cutover begin.
	all, err := s.goals.refresh()
	if err != nil {
		return nil, err
	}
	latest := all.among(tried.buckets())
	if len(latest.where(wantsCutover)) < len(tried) || stopped.Obstacle() != "" {
		return nil, nil
	}
	terms := replica.PauseTerms{AllowDrift: latest.allowDrift(), Excused: change.Skips{}}
	for _, m := range latest.where(func(m catalog.Move) bool { return !m.Options.AllowUnguarded }) {
		terms.Excused[m.Bucket] = judged[m.Bucket]
	}
	try, limit := s.newTry(tried.buckets()), s.goals.maxPause(latest)
	outcome := cutover.Cutover{
		Guards: swapped(guards{s.Pair, conn, limit}), Copy: stopped.Copy(terms), Limit: limit,
		Wanted: func(wave []string) bool { return s.goals.mayCommit(latest.among(wave)) },
	}.Try(ctx, try)
	if s.lastWave = s.goals.commitPoint() == possible; s.lastWave {
		stopped.Halt(outcome.Wave)
	}
	if outcome.Kind == cutover.Failed {
		return &outcome, outcome.Cause
	}
	if outcome.Kind != cutover.Moved {
		return &outcome, nil
	}
	if outcome.Cause != nil {
		s.log.Warn().Err(outcome.Cause).Msgf("take_over has failed on %s, and is tried again; writers wait until it succeeds", s.Target.Name)
	}
	s.departed, s.yieldUntil = append(s.departed, outcome.Wave...), time.Now().Add(min(outcome.Pause, maxYield))
	err = s.announce(ctx, latest.among(outcome.Wave), func(string) string { return try.Token }, outcome.Pause)
	if err != nil || len(s.departed) == len(s.moves) {
		return &outcome, err
	}
	if err := stopped.Resume(ctx, outcome.Wave); err != nil {
		return &outcome, err
	}
	s.lastWave = false
	s.goals.know(ahead)
	return &outcome, nil
}

// guards implements cutover.Guards.
type guards struct {
	attempt.Pair
	fence *pgxpool.Conn
	limit time.Duration // max_pause
}

func (g guards) Stop(ctx context.Context, try fence.Try) (cutover.Pause, error) {
	pause, err := g.Claim.Fence(ctx, g.fence, g.Target.Name, try, g.limit)
	if err != nil {
		return nil, err
	}
	return pause, nil
}

func (g guards) Offer(tx *pipeline.Tx, try fence.Try, wave fence.Wave) { g.Claim.Offer(tx, try, wave) }

func (g guards) TakeOver(ctx context.Context, try fence.Try, wave fence.Wave) error {
	return fence.TakeOverIdle(ctx, g.Target.Serial, wave.Buckets, try.Token)
}
