package route

import (
	"slices"
	"testing"
	"time"
)

func TestEachAnswerLeadsToTheNextAttempt(t *testing.T) {
	var (
		source    = Hint{Shard: "s0", Epoch: 1, Bucket: "1..9"}
		target    = Hint{Shard: "s1", Epoch: 2}
		moved     = Answer{Reason: Moved, Hint: Hint{Shard: "s1", Epoch: 2, Bucket: "1..9"}, Token: "t"}
		importing = Answer{Reason: Importing, Hint: source}
		down      = Answer{Reason: Unreachable}
		lost      = Search{AskShards: true}
	)
	for name, c := range map[string]struct {
		answers []Answer
		want    Search
		atOnce  bool
	}{
		"a split":                   {[]Answer{{Reason: StaleEpoch, Hint: Hint{Shard: "s0", Epoch: 3, Bucket: "1..5"}}}, Search{Next: Hint{Shard: "s0", Epoch: 3, Bucket: "1..5"}}, true},
		"a cutover":                 {[]Answer{moved}, Search{Next: target, Token: "t"}, true},
		"a cutover half done":       {[]Answer{moved, importing}, Search{Next: target, Token: "t", TakeOver: true}, true},
		"a token that is refused":   {[]Answer{moved, importing, importing}, Search{Next: Hint{Shard: "s0"}}, false},
		"a target without a token":  {[]Answer{importing}, Search{Next: Hint{Shard: "s0"}}, false},
		"a second cutover":          {[]Answer{moved, importing, {Reason: Moved, Hint: Hint{Shard: "s2", Epoch: 3}}}, Search{Next: Hint{Shard: "s2", Epoch: 3}}, true},
		"a target that is down":     {[]Answer{moved, importing, down}, Search{Next: target, Token: "t", TakeOver: true}, false},
		"an owner that is down":     {[]Answer{down}, lost, false},
		"a target that has lost it": {[]Answer{moved, importing, {Reason: UnknownBucket}}, lost, false},
		"a freeze":                  {[]Answer{{Reason: Frozen}}, Search{Next: source}, false},
		"a failover":                {[]Answer{moved, {Reason: Frozen, InDoubt: true}}, lost, false},
		"a deadlock":                {[]Answer{{Reason: Conflict}}, Search{Next: source}, false},
	} {
		s := Search{Next: source}
		var pause time.Duration
		for _, answer := range c.answers {
			pause = s.Follow(answer)
		}
		if s.hops, s.pause = 0, 0; s != c.want || (pause == 0) != c.atOnce {
			t.Errorf("%s: got %+v after %s, want %+v", name, s, pause, c.want)
		}
	}
}

func TestGuardsThatPointAtEachOtherAreAskedEverMoreSlowly(t *testing.T) {
	var s Search
	var pauses []int64
	for range 13 {
		pauses = append(pauses, s.Follow(Answer{Reason: Moved, Hint: Hint{Shard: "s1"}}).Milliseconds())
	}
	if want := []int64{0, 0, 0, 0, 2, 4, 8, 16, 32, 64, 128, 200, 200}; !slices.Equal(pauses, want) {
		t.Errorf("got %v, want %v", pauses, want)
	}
}

func TestOnlyAGuardsErrorIsARefusal(t *testing.T) {
	const detail = `{"bucket": "42", "shard": "s1", "epoch": 2, "token": "t", "in_doubt": true, "reason": "other"}`
	if got, refused := Parse("BS002", detail); !refused || got != (Answer{Moved, Hint{Shard: "s1", Epoch: 2, Bucket: "42"}, "t", true}) {
		t.Errorf("got %+v, %v", got, refused)
	}
	for code, detail := range map[string]string{"23505": detail, "BS100": detail, "BS002": "raised by the application"} {
		if _, refused := Parse(code, detail); refused {
			t.Errorf("%s with %s counts as a refusal", code, detail)
		}
	}
}
