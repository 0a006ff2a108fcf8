package failover

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/fence"
)

func owner(shard string, epoch int64) fact {
	return fact{shard: shard, Guard: fence.Guard{State: fence.Active, Epoch: epoch, Owner: shard}}
}

func doubted(shard, peer string, epoch int64) fact {
	return fact{shard: shard, inDoubt: true, Guard: fence.Guard{State: fence.Migrating, Epoch: epoch, Owner: shard, Peer: peer, Move: epoch}}
}

func cleaned(shard, to string, epoch int64) fact {
	return fact{shard: shard, Guard: fence.Guard{State: fence.Moved, Epoch: epoch, Owner: to, Peer: to, Move: epoch - 1}}
}

func gone(shard, to string, epoch int64) fact {
	f := cleaned(shard, to, epoch)
	f.Token, f.intent = "token", true
	return f
}

func importing(shard, from string, epoch int64, token string) fact {
	return fact{shard: shard, offer: fmt.Sprintf("%x", sha256.Sum256([]byte(token))), Guard: fence.Guard{State: fence.Importing, Epoch: epoch, Owner: from, Move: epoch}}
}

func (v verdict) brief() string {
	words := []string{string(v.Kind)}
	for _, f := range v.close {
		words = append(words, "close "+f.shard)
	}
	for _, f := range v.offers {
		words = append(words, "offers "+f.shard)
	}
	switch {
	case v.obstacle != nil:
		words = append(words, fmt.Sprint("exit ", v.obstacle.Status))
	case v.open:
		words = append(words, "open "+v.lead.shard)
	case v.takeOver:
		words = append(words, "take over")
	}
	return strings.Trim(strings.Join(words, ", "), ", ")
}

// The shard called x does not answer.
func TestJudge(t *testing.T) {
	restored := doubted("a", "b", 1)
	restored.inDoubt, restored.restarted = false, true
	earlierRelease := gone("a", "b", 2)
	earlierRelease.intent = false
	for name, test := range map[string]struct {
		snapshot snapshot
		want     string
	}{
		"moved on twice":                       {snapshot{gone("a", "b", 2), cleaned("b", "c", 3), owner("c", 3)}, ""},
		"moved on to a silent shard":           {snapshot{gone("a", "b", 2), cleaned("b", "x", 3)}, ""},
		"being assigned":                       {snapshot{cleaned("a", "b", 1)}, ""},
		"between commit point and take_over":   {snapshot{gone("a", "b", 2), importing("b", "a", 1, "token")}, "take over"},
		"the target has an earlier offer":      {snapshot{gone("a", "b", 2), importing("b", "a", 1, "earlier")}, "no_owner, offers b, open a"},
		"the target has no guard":              {snapshot{gone("a", "b", 2)}, "no_owner, offers b, open a"},
		"and the old copy is deleted":          {snapshot{cleaned("a", "b", 2)}, "no_owner, exit 3"},
		"by a release that left the token":     {snapshot{earlierRelease}, "no_owner, exit 3"},
		"only a copy from long before is left": {snapshot{gone("a", "b", 2), cleaned("b", "c", 3)}, "no_owner, exit 3"},
		"in doubt, with an offer":              {snapshot{doubted("a", "b", 1), importing("b", "a", 1, "token")}, "in_doubt, offers b, open a"},
		"in doubt, with a silent target":       {snapshot{doubted("a", "x", 1)}, "in_doubt, exit 1"},
		"in doubt, and moved on":               {snapshot{doubted("a", "b", 1), cleaned("b", "c", 3), owner("c", 3)}, "in_doubt, close a"},
		"in doubt, and on to a silent shard":   {snapshot{doubted("a", "b", 1), cleaned("b", "x", 3)}, "in_doubt, exit 1"},
		"in doubt, and moved back":             {snapshot{doubted("a", "b", 1), gone("b", "a", 3)}, "in_doubt, close a"},
		"two owners":                           {snapshot{owner("a", 1), owner("b", 2)}, "two_owners, close a"},
		"at the same epoch":                    {snapshot{owner("a", 1), owner("b", 1)}, "two_owners, exit 3"},
		"restored to before a move back":       {snapshot{owner("a", 1), gone("b", "a", 3)}, "behind, close a"},
		"whose old copy is deleted":            {snapshot{owner("a", 1), cleaned("b", "a", 3)}, "behind, open a"},
		"restored to before the commit point":  {snapshot{restored, importing("b", "a", 1, "token")}, "offers b"},
	} {
		if got := judge("42", test.snapshot, func(shard string) bool { return shard != "x" }).brief(); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
