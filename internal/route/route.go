// Package route turns a guard's answer into the next shard to try. It asks no server and reads no clock, so that
// everything that follows a bucket can share it. Package client imports it, so it needs only the standard library.
package route

import (
	"encoding/json"
	"time"
)

// Reason is why an attempt has written nothing.
type Reason string

// The reasons. The first five are the guard's refusals.
const (
	StaleEpoch    Reason = "STALE_EPOCH"
	Moved         Reason = "MOVED"
	Frozen        Reason = "FROZEN"
	Importing     Reason = "IMPORTING"
	UnknownBucket Reason = "UNKNOWN_BUCKET"
	Conflict      Reason = "CONFLICT"
	Unreachable   Reason = "UNREACHABLE"
)

var refusals = map[string]Reason{
	"BS001": StaleEpoch, "BS002": Moved, "BS003": Frozen, "BS004": Importing, "BS005": UnknownBucket,
}

// Hint is where a key is believed to be.
type Hint struct {
	Shard  string `json:"shard"`
	Epoch  int64  `json:"epoch"`  // 0 if it is not known
	Bucket string `json:"bucket"` // the name that this shard has for the key's bucket, or "" if it is not known
	// Shortcut is which of its statements package client expects to pass the guard.
	Shortcut uint8 `json:"-"`
}

// Answer is what a shard has said, or that it could not be reached.
type Answer struct {
	Reason Reason `json:"-"`
	Hint
	Token   string `json:"token"`    // comes with Moved, and lets the target take over
	InDoubt bool   `json:"in_doubt"` // Frozen by a failover, after which another shard may be the owner
}

// Parse reads a guard's refusal from the SQLSTATE and DETAIL of an error.
func Parse(code, detail string) (answer Answer, refused bool) {
	answer.Reason, refused = refusals[code]
	refused = refused && json.Unmarshal([]byte(detail), &answer) == nil
	return answer, refused
}

const (
	// freeHops is enough for the longest chain of one cutover: IMPORTING, MOVED, IMPORTING with the token, STALE_EPOCH.
	freeHops   = 4
	firstPause = 2 * time.Millisecond
	maxPause   = 200 * time.Millisecond
)

// MaxHops bounds a search that does not wait. It lets the bucket have passed through every shard.
func MaxHops(shards int) int { return 3*shards + 2 }

// Search is one caller's way to a bucket's owner. The zero value knows nothing yet.
type Search struct {
	Next      Hint // where the next attempt goes; without a shard, the caller must look one up
	AskShards bool // a hint has led nowhere, so a look-up must ask the guards and not the catalog
	TakeOver  bool // the next attempt begins with take_over
	Token     string

	hops  int
	pause time.Duration
}

// Follow decides where the next attempt goes, and returns how long to wait before it. Callers add their own jitter.
func (s *Search) Follow(a Answer) time.Duration {
	if s.redirect(a) && s.hops < freeHops {
		s.hops++
		return 0
	}
	s.pause = min(max(2*s.pause, firstPause), maxPause)
	return s.pause
}

// redirect reports whether the answer has told something new, so that the next attempt is worth making at once.
func (s *Search) redirect(a Answer) bool {
	switch {
	case a.Reason == StaleEpoch:
		s.Next.Epoch, s.Next.Bucket = a.Epoch, a.Bucket
		return true
	case a.Reason == Moved:
		// The bucket's name is left out, since a former owner knows nothing of later splits.
		s.Next, s.Token, s.TakeOver = Hint{Shard: a.Shard, Epoch: a.Epoch}, a.Token, false
		return true
	case a.Reason == Importing && s.Token != "" && !s.TakeOver:
		s.TakeOver = true
		return true
	case a.Reason == Importing:
		// The source either still owns the bucket, or hands out the token.
		s.Next = Hint{Shard: a.Shard}
		s.DropToken()
	case a.Reason == Unreachable && s.Token != "":
		// Wait for the target, because the source that gave the token may be down by now.
	case a.Reason == Unreachable, a.Reason == UnknownBucket, a.Reason == Frozen && a.InDoubt:
		s.Next, s.AskShards = Hint{}, true
		s.DropToken()
	}
	return false
}

// DropToken records that take_over has had the token, which is of no further use.
func (s *Search) DropToken() { s.Token, s.TakeOver = "", false }
