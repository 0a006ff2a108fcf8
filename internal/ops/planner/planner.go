// Package planner decides which buckets go where. It is pure: sizes and routes in, moves out.
//
// A plan is made in three steps. Buckets that must leave their shard get a first place
// (evacuate.go). Each shard gets a band to end in (band.go). A search looks for the
// cheapest way into the bands (search.go).
package planner

import "github.com/bucketshift/bucketshift/internal/seq"

// Measure is what a plan evens out.
type Measure string

// The measures.
const (
	BySize  Measure = "size"
	ByLoad  Measure = "load"
	ByCount Measure = "count"
)

// Shard is a place for buckets.
type Shard struct {
	Name     string
	Weight   float64 // its share, relative to the other shards; 0 means 1
	Capacity int64   // bytes that it may hold; 0 means no limit
	Other    int64   // bytes that it holds besides its own buckets, such as old copies
	Closed   bool    // takes no new buckets
	Drain    bool    // must end empty
}

// Bucket is what moves.
type Bucket struct {
	ID     string
	Shard  string
	Bytes  int64
	Load   int64 // in any unit, such as the changes seen in one sample of the stream
	Pinned bool  // never moves
	Alone  bool  // must end as the only bucket of a shard
}

// Cluster is the state that a plan starts from. The order of its lists does not change the plan.
type Cluster struct {
	Shards  []Shard
	Buckets []Bucket
}

// Goal is the spread to reach.
type Goal struct {
	By        Measure
	Threshold float64 // 0.1 lets a shard end 10% above or below its even share
}

// Move is one step of a plan.
type Move struct{ Bucket, To string }

// Plan is a list of moves and what they lead to.
type Plan struct {
	Moves []Move // in order; a bucket moves once at most
	// The largest distance of a shard from its even share, as a fraction of that share. Shards
	// that are drained or given to one bucket are left out. SpreadAfter is above the
	// threshold if the planner found no way to do better that is worth its bytes.
	SpreadBefore, SpreadAfter float64
}

// Outcome is what a plan does to one shard.
type Outcome struct {
	Name   string  `json:"name"`
	Before Holding `json:"before"`
	After  Holding `json:"after"`
	Needs  int64   `json:"needs_bytes"` // what arrives; what leaves stays as old copies until cleanup
}

// Holding is what a shard owns.
type Holding struct {
	Buckets int64 `json:"buckets"`
	Bytes   int64 `json:"bytes"`
	Rows    int64 `json:"rows"`
	Load    int64 `json:"writes_per_minute"` // 0 unless it was measured
}

// Amount is the holding in one measure.
func (h Holding) Amount(by Measure) int64 {
	switch by {
	case ByLoad:
		return h.Load
	case ByCount:
		return h.Buckets
	default:
		return h.Bytes
	}
}

// Add counts a bucket in.
func (h *Holding) Add(bytes, rows, load int64) {
	*h = Holding{h.Buckets + 1, h.Bytes + bytes, h.Rows + rows, h.Load + load}
}

// Amount is the bucket in one measure.
func (b Bucket) Amount(by Measure) float64 {
	return float64(Holding{Buckets: 1, Bytes: b.Bytes, Load: b.Load}.Amount(by))
}

// Nearly every plan needs one round, and a second that finds nothing.
const maxRounds = 32

// Make returns the cheapest moves that it can find to reach the goal. Its errors are refusals.
func Make(c Cluster, g Goal) (Plan, error) {
	p, err := newProblem(c, g)
	if err != nil {
		return Plan{}, err
	}
	at, err := p.evacuate()
	if err != nil {
		return Plan{}, err
	}
	at, _ = p.newRound(p.origin, at).improve()
	// Plan again as if the moves had run, until nothing is left. The last
	// round is what the next call would do, so that call gets an empty plan.
	for range maxRounds {
		var better bool
		if at, better = p.newRound(at, at).improve(); !better {
			break
		}
	}
	moves := seq.Map(p.sequence(at), func(b int) Move { return Move{p.buckets[b].ID, p.shards[at[b]].Name} })
	return Plan{Moves: moves, SpreadBefore: p.spread(p.origin), SpreadAfter: p.spread(at)}, nil
}
