package monitor

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// stalledAfter asks the meter as often as a driver does.
func stalledAfter(m *Meter, d time.Duration) time.Duration {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(250 * time.Millisecond) {
		m.Stalled()
	}
	return m.Stalled()
}

func TestStallClockRunsUntilTheMoveAdvances(t *testing.T) {
	progress := func(change func(*Progress)) func(*Meter) { return func(m *Meter) { m.Update(change) } }
	lull := func(d time.Duration) func(*Meter) {
		return func(m *Meter) {
			m.EndWait(ForFence)
			stalledAfter(m, d)
			m.Wait(ForFence, "a writer", EndTransaction)
		}
	}
	// Each happens after a stall of a minute, and then another five seconds pass.
	const goesOn, anew = 65 * time.Second, 5 * time.Second
	for name, c := range map[string]struct {
		event func(*Meter)
		want  time.Duration
	}{
		"rows are covered":       {progress(func(p *Progress) { p.RowsCovered++ }), anew},
		"bytes are copied":       {progress(func(p *Progress) { p.BytesCopied++ }), anew},
		"rows are compared":      {progress(func(p *Progress) { p.RowsVerified++ }), anew},
		"the lag shrinks":        {progress(func(p *Progress) { p.LagBytes-- }), anew},
		"work without a figure":  {(*Meter).Advanced, anew},
		"a long lull":            {lull(stallEnds + time.Second), anew},
		"a lull between tries":   {lull(stallEnds), goesOn + stallEnds},
		"the lag grows":          {progress(func(p *Progress) { p.LagBytes++ }), goesOn},
		"the lag is forgotten":   {progress(func(p *Progress) { p.LagBytes = 0 }), goesOn},
		"changes keep on coming": {progress(func(p *Progress) { p.ChangesApplied++ }), goesOn},
		"another cause":          {func(m *Meter) { m.EndWaits(); m.Wait(ForRetry, "a server", BringServerBack) }, goesOn},
		"the wait ends":          {(*Meter).EndWaits, 0},
		"the same rows again": {func(m *Meter) {
			m.Update(func(p *Progress) { p.RowsVerified = 0 })
			m.Stalled()
			m.Update(func(p *Progress) { p.RowsVerified = 100 })
		}, goesOn},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := &Meter{progress: Progress{LagBytes: 100, RowsVerified: 100}}
				if got := stalledAfter(m, time.Minute); got != 0 {
					t.Fatalf("stalled for %s without a wait", got)
				}
				m.Wait(ForFence, "a writer", EndTransaction)
				if got := stalledAfter(m, time.Minute); got != time.Minute {
					t.Fatalf("stalled for %s after a minute's wait", got)
				}
				c.event(m)
				if got := stalledAfter(m, 5*time.Second); got != c.want {
					t.Errorf("stalled for %s, want %s", got, c.want)
				}
			})
		})
	}
}

func TestAWaitIsShownWithItsOwnRemedy(t *testing.T) {
	m := &Meter{}
	want := func(paused bool, throttled, reason string, advice Remedy) {
		t.Helper()
		p, got := m.Read(paused, pace.Reason{Text: throttled, ByRate: true}), ""
		if p.WaitingFor != nil {
			got = *p.WaitingFor
		}
		if got != reason || p.Remedy != advice.String() {
			t.Errorf("waiting for %q with the remedy %q, want %q with %q", got, p.Remedy, reason, advice)
		}
	}
	const rate, prepared = "max_copy_rate", "a transaction: a prepared one on s0"
	m.Wait(ForStandby, "", WaiveStandby)
	want(false, "", "", nil)
	want(false, rate, rate, raiseCopyRate)
	m.Wait(OnSource, prepared, EndTransaction)
	want(false, rate, prepared, EndTransaction)
	want(true, rate, "resume: the move is paused", resumeMove)
	m.EndWait(OnSource)
	want(false, "", "", nil)
}

func TestAWaitHasFieldsForWhatItsTextSays(t *testing.T) {
	m := &Meter{}
	want := func(obstacle string, option refusal.Option) {
		t.Helper()
		if p := m.Read(false, pace.Reason{Text: "max_copy_rate", ByRate: true}); p.Obstacle != obstacle || p.Option != option {
			t.Errorf("the obstacle is %q and the option %q, want %q and %q", p.Obstacle, p.Option, obstacle, option)
		}
	}
	want("", refusal.MaxCopyRate)
	m.Block("shared rows differ", refusal.Advise("make them equal, or add %s", refusal.Flag(refusal.AllowSharedDrift)))
	want("shared rows differ", refusal.AllowSharedDrift)
	m.Wait(ForLag, "the target", slowWriters)
	want("", refusal.ThrottleWriters)
}
