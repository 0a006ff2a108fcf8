package pace

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// These tests run on synctest's clock, so their times are exact on any machine.

// run sends pieces through the gate, and returns how long that took and how many ran at once.
func run(t *testing.T, g *Gate, pieces int, bytes int64, each time.Duration) (took time.Duration, most int) {
	t.Helper()
	var mu sync.Mutex
	running, began := 0, time.Now()
	count := func(n int) {
		mu.Lock()
		defer mu.Unlock()
		running += n
		most = max(most, running)
	}
	err := Each(t.Context(), g, make([]struct{}, pieces), func(context.Context, struct{}) (int64, error) {
		count(1)
		defer count(-1)
		time.Sleep(each)
		return bytes, nil
	})
	if err != nil {
		t.Error(err)
	}
	return time.Since(began), most
}

func near(t *testing.T, got, want time.Duration) {
	t.Helper()
	if got < want*95/100 || got > want*105/100 {
		t.Errorf("it took %s, want about %s", got, want)
	}
}

func TestPace(t *testing.T) {
	const s, ms = time.Second, time.Millisecond
	for name, test := range map[string]struct {
		rate, bytes int64
		strain      string
		each, want  time.Duration
		workers     int
	}{
		"no limit":                           {0, 500, "", s, 50 * s, 4},
		"a rate":                             {1000, 500, "", 100 * ms, 100 * s, 1},
		"a rate that needs several workers":  {1000, 500, "", 1200 * ms, 100 * s, 3},
		"a rate that is out of reach":        {1 << 30, 500, "", s, 51 * s, 4},
		"work that counts against no rate":   {1000, 0, "", s, 51 * s, 4},
		"strain rests four times as long":    {0, 500, "a standby", s, 1000 * s, 1},
		"a rest has a limit":                 {0, 500, "a standby", 10 * s, 3000 * s, 1},
		"strain does not lift a slower rate": {10, 500, "a standby", s, 10000 * s, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := New(Limits{Workers: 4, Rate: test.rate})
				g.Strain("s0", test.strain)
				took, most := run(t, g, 200, test.bytes, test.each)
				if near(t, took, test.want); most != test.workers {
					t.Errorf("%d pieces ran at once, want %d", most, test.workers)
				}
			})
		})
	}
}

func TestPassRestsAfterTheWorkThatItIsToldOf(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := New(Limits{Workers: 2}), time.Now()
		g.Strain("s0", "a standby")
		if err := g.Pass(t.Context(), 0, time.Second); err != nil {
			t.Fatal(err)
		}
		if near(t, time.Since(began), 4*time.Second); g.Reason().Text == "" {
			t.Error("the reason is gone before the next piece of work")
		}
	})
}

func TestReasonNamesOnlyWhatHoldsWorkBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(Limits{Workers: 2, Rate: 1 << 30})
		want := func(reason string) {
			t.Helper()
			if time.Sleep(3 * time.Second); g.Reason().Text != reason {
				t.Errorf("the reason is %q, want %q", g.Reason().Text, reason)
			}
		}
		var group sync.WaitGroup
		group.Go(func() { run(t, g, 200, 1<<20, time.Second) })
		want("")
		g.Set(Limits{Workers: 2, Rate: 1024})
		want("max_copy_rate, 1 kB/s")
		g.Set(Limits{Workers: 2})
		want("")
		g.Strain("s1", "b")
		g.Strain("s0", "a")
		want("a, and b; the work is slowed down")
		g.Strain("s0", "")
		g.Strain("s1", "")
		want("")
		group.Wait()
	})
}

func TestPausedWorkEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := Each(ctx, New(Limits{Workers: 1, Paused: true}), []int{1}, func(context.Context, int) (int64, error) {
			return 0, errors.New("it ran")
		})
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
	})
}

func TestLatency(t *testing.T) {
	p := Probe{Server: "s0"}
	const risen = "s0, whose latency has risen from 200ms to 900ms"
	for i, sample := range []struct {
		ms   int
		want string
	}{
		{200, ""}, {200, ""}, {200, ""}, // far away is not slow
		{4000, ""}, {200, ""}, {200, ""}, {200, ""}, // nor is one stall
		{900, ""}, {900, risen}, {200, risen}, {200, ""},
	} {
		if got := p.judge(time.Duration(sample.ms) * time.Millisecond); got != sample.want {
			t.Errorf("sample %d: %q, want %q", i, got, sample.want)
		}
	}
}

func TestOnlyLargePiecesTakeTurnsAndOnlyIfGentle(t *testing.T) {
	for _, c := range []struct {
		gentle bool
		bytes  int64
		waits  bool
	}{{true, largePiece, true}, {true, largePiece - 1, false}, {false, largePiece, false}} {
		synctest.Test(t, func(t *testing.T) {
			g, began := New(Limits{Workers: 4, Gentle: c.gentle}), time.Now()
			err := EachRead(t.Context(), g, []int64{largePiece, c.bytes}, func(bytes int64) int64 { return bytes }, func(context.Context, int64) (int64, error) {
				time.Sleep(time.Second)
				return 0, nil
			})
			if took := time.Since(began); err != nil || (took > time.Second) != c.waits {
				t.Errorf("%+v: took %s: %v", c, took, err)
			}
		})
	}
}
