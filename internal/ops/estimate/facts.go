// Package estimate says what a move would cost, and changes nothing.
//
// Measure gathers Facts from the servers, with bounded reads. Of turns them into figures, and asks no server.
// The dry run of a move, the page and plans all go through those two.
package estimate

import (
	"slices"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
)

// Facts describe the move of one group.
type Facts struct {
	Source, Target string
	Buckets        int
	Tables         []Table
	WholeTables    bool          // each bucket has tables of its own
	SharedTables   int           // whose rows are not counted
	Watched        bool          // the write rates were measured
	Config         config.Config // with the move's options laid over it
	Cluster
}

// Cluster is what all groups have in common.
type Cluster struct {
	Servers map[string]Server // by shard
	Earlier []catalog.Timing
}

// Server is a shard's distance, speed and settings.
type Server struct {
	RoundTrip time.Duration
	Probe     time.Duration // what it takes to compute probeSQL

	FullPageWrites, CompressesWAL bool
	LogsHints                     bool // by checksums or wal_log_hints
	MaxWALBytes                   float64
	CheckpointSeconds             float64
}

// Method is how a table's rows were counted.
type Method int

// The methods, from the most exact.
const (
	Counted Method = iota
	FromStatistics
	Sampled
	Guessed // the sample had too few of the rows, so the planner's guess counts, within what the sample allows
)

// Table is the moving rows of one table, with all its partitions.
type Table struct {
	Rows   float64
	Method Method
	Kept   float64 // of those, the rows that an old copy on the target has already

	// The bytes of an average row's values: as they are stored, the part of that in TOAST, and before compression.
	Stored, Toasted, Raw float64

	Leaves     int
	FillFactor float64 // 1 is 100%
	Indexes    []Index

	Missing, Empty bool // on the target

	// Changed rows a second: of all buckets, and of those that move.
	Writes, OwnWrites float64
}

// Index is one index of a table.
type Index struct {
	BTree       bool
	KeyBytes    float64 // 0 if it has an expression
	SourceBytes float64 // its size on the source, for each row of the table; 0 if unknown
	Covers      float64 // the part of the rows that it has, which is 1 unless it is partial
	Ascending   bool    // the copy brings its keys in order
	ByBucket    bool    // it begins with the bucket column, so the new entries lie together
	Primary     bool
	TargetBytes float64 // what it holds on the target already
}

// Rows counts those of all tables.
func (f Facts) Rows() float64 { return f.sum(func(t Table) float64 { return t.Rows }) }

func (f Facts) sum(of func(Table) float64) (total float64) {
	for _, t := range f.Tables {
		total += of(t)
	}
	return total
}

// Scaled describes another group with tables like these. Its rows are wider by a factor.
func (f Facts) Scaled(buckets int, rows, wider float64) Facts {
	if f.WholeTables {
		f.Tables = slices.Repeat(f.Tables[:len(f.Tables)/f.Buckets], buckets)
	}
	had := f.Rows()
	f.Buckets, f.Tables = buckets, slices.Clone(f.Tables)
	for i := range f.Tables {
		t := &f.Tables[i]
		if had == 0 {
			t.Rows = rows / float64(len(f.Tables))
			continue
		}
		more := rows / had
		t.Rows, t.Kept, t.OwnWrites = more*t.Rows, more*t.Kept, min(more*t.OwnWrites, t.Writes)
		t.Stored, t.Toasted, t.Raw = wider*t.Stored, wider*t.Toasted, wider*t.Raw
	}
	return f
}

// WithoutOldCopy describes the same move to a target that has none of its rows.
func (f Facts) WithoutOldCopy() Facts {
	f.Tables = slices.Clone(f.Tables)
	for i := range f.Tables {
		f.Tables[i].Kept = 0
	}
	return f
}
