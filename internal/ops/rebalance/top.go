package rebalance

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/planner"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// TopRequest asks for the largest or the busiest buckets.
type TopRequest struct {
	By    planner.Measure
	Look  time.Duration // how long to measure write rates; if 0, only a ranking by load does
	Limit int           // 0 is all
	Shard string        // "" is all
}

// Ranking is the first buckets by a measure.
type Ranking struct {
	By      planner.Measure `json:"by"`
	Buckets []Ranked        `json:"buckets"`
	Total   int             `json:"total"`   // how many buckets were measured
	Sampled bool            `json:"sampled"` // some table was too large to read in full
	Bases   Bases           `json:"bases"`
}

// Ranked is one bucket of a ranking.
type Ranked struct {
	Size
	WritesPerSecond *float64 `json:"writes_per_second"` // nil unless write rates were measured
	Share           float64  `json:"share"`             // of the measure's sum over its shard's buckets
}

// Bases say what the figures rest on, in a sentence each.
type Bases struct {
	Size string `json:"size"`
	Load string `json:"load,omitempty"`
}

// Top measures buckets as a plan does, and ranks them.
func Top(ctx context.Context, c *cluster.Cluster, r TopRequest) (*Ranking, error) {
	if r.By == planner.ByLoad {
		r.Look = cmp.Or(r.Look, DefaultLook)
	}
	if err := r.check(c.Config); err != nil {
		return nil, err
	}
	s, err := takeSurvey(ctx, c, surveyOptions{only: r.Shard, window: r.Look})
	if err != nil {
		return nil, err
	}
	return s.rank(r), nil
}

func (r TopRequest) check(cfg *config.Config) error {
	switch {
	case r.By != planner.BySize && r.By != planner.ByLoad:
		return refusal.New(refusal.Usage, "cannot rank buckets by %s", refusal.Arg(string(r.By))).Then("give size or load")
	case r.Limit < 0:
		return refusal.New(refusal.Usage, "cannot list %d buckets", r.Limit).Then("give a --limit of 1 or more, or 0 for all")
	case r.Shard != "":
		if _, err := cfg.Shard(r.Shard); err != nil {
			return err
		}
	}
	return checkLook(r.Look)
}

func (s *survey) rank(r TopRequest) *Ranking {
	amount := func(size Size) int64 {
		if r.By == planner.ByLoad {
			return s.load[size.Bucket]
		}
		return size.Bytes
	}
	var sizes []Size
	sums := map[string]int64{}
	for _, size := range s.buckets {
		if s.covers(size.Shard) {
			sizes, sums[size.Shard] = append(sizes, size), sums[size.Shard]+amount(size)
		}
	}
	slices.SortFunc(sizes, func(a, b Size) int {
		return cmp.Or(cmp.Compare(amount(b), amount(a)), cmp.Compare(b.Bytes, a.Bytes), strings.Compare(a.Bucket, b.Bucket))
	})
	ranking := &Ranking{By: r.By, Buckets: []Ranked{}, Total: len(sizes), Sampled: s.sampled, Bases: s.bases(r.Look)}
	for _, size := range sizes[:min(len(sizes), cmp.Or(r.Limit, len(sizes)))] {
		ranked := Ranked{Size: size, Share: float64(amount(size)) / float64(max(1, sums[size.Shard]))}
		if r.Look > 0 {
			ranked.WritesPerSecond = new(float64(s.load[size.Bucket]) / 60)
		}
		ranking.Buckets = append(ranking.Buckets, ranked)
	}
	return ranking
}

func (s *survey) bases(look time.Duration) Bases {
	const values = "the rows' values and an estimate for their indexes, without bloat"
	b := Bases{
		Size: values + "; every row was read",
		Load: fmt.Sprintf("rows inserted, updated or deleted during %s, from the stream; tables that follow, and deletes that do not show their bucket, are not counted", look),
	}
	switch {
	case s.space.WholeTables():
		b.Size = "the files of the tables and their indexes, with bloat; rows are the planner's estimates"
		b.Load = fmt.Sprintf("rows inserted, updated or deleted during %s, from the server's statistics, which sessions report about a second late", look)
	case s.sampled:
		b.Size = fmt.Sprintf("%s; up to %s of each table was sampled, so the figures of small buckets are rough", values, config.Bytes(sampleBytes))
	}
	if look == 0 {
		b.Load = ""
	}
	return b
}
