package estimate

import (
	"math"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
)

// plain is a million rows of 100 bytes with a primary key, which go to an empty table nearby.
func plain() Facts {
	server := Server{Probe: referenceProbe, FullPageWrites: true, MaxWALBytes: 64 << 30, CheckpointSeconds: 3600}
	return Facts{
		Source: "s0", Target: "s1", Buckets: 1, Config: config.Config{CopyWorkers: 4, ChunkRows: 100_000},
		Cluster: Cluster{Servers: map[string]Server{"s0": server, "s1": server}},
		Tables: []Table{{
			Rows: 1e6, Stored: 100, Raw: 100, Leaves: 1, FillFactor: 1, Empty: true,
			Indexes: []Index{{BTree: true, Primary: true, KeyBytes: 16, Covers: 1, Ascending: true}},
		}},
	}
}

func onTarget(f *Facts, change func(*Server)) {
	s := f.Servers["s1"]
	change(&s)
	f.Servers["s1"] = s
}

// earlier adds three moves just like f that took so many times as long.
func earlier(f *Facts, source string, times float64) {
	e := Of(*f)
	for range 3 {
		f.Earlier = append(f.Earlier, catalog.Timing{Source: source, Target: "s1", Buckets: 1, Rows: 1e6, Bytes: 1e8, Seconds: times * e.Seconds, PauseMS: times * e.PauseMS})
	}
}

func uuidIndex(f *Facts) {
	f.Tables[0].Indexes[0].Ascending, f.Tables[0].Indexes[0].TargetBytes = false, 1<<30
}

func TestPlainMoveHasTheSizesOfItsPages(t *testing.T) {
	// 61 such rows fit a page, and 262 index entries.
	want := (1e6/61 + 1e6/262) * pageBytes
	if e := Of(plain()); e.Rows != 1e6 || math.Abs(float64(e.DiskBytes)/want-1) > 0.05 {
		t.Errorf("want about %.0f bytes: %+v", want, e)
	}
}

func TestEachFactMovesItsFigures(t *testing.T) {
	type between [2]float64 // times the plain move's figure
	same, more := between{0.99, 1.02}, between{1.05, math.Inf(1)}
	for _, c := range []struct {
		name                   string
		change                 func(*Facts)
		disk, wal, time, pause between
	}{
		{"ten times the rows", func(f *Facts) { *f = f.Scaled(1, 1e7, 1) }, between{9.9, 10.1}, between{9.9, 10.1}, between{7, 10}, same},
		{"compressed values", func(f *Facts) { f.Tables[0].Raw = 1000 }, same, same, more, same},
		{"TOAST", func(f *Facts) { f.Tables[0].Stored, f.Tables[0].Toasted, f.Tables[0].Raw = 5100, 5000, 5100 }, between{30, 40}, between{20, 35}, more, same},
		{"half-full pages", func(f *Facts) { f.Tables[0].FillFactor = 0.5 }, between{1.7, 1.9}, same, same, same},
		{"a bloated index on the source", func(f *Facts) { f.Tables[0].Indexes[0].SourceBytes = 500 }, same, same, same, same},
		{"a deduplicated index", func(f *Facts) { f.Tables[0].Indexes[0].SourceBytes = 7 }, between{0.8, 0.9}, between{0.9, 1}, same, same},
		{"a GIN index", func(f *Facts) { f.Tables[0].Indexes = append(f.Tables[0].Indexes, Index{SourceBytes: 200, Covers: 1}) }, between{2, 2.5}, more, more, same},
		{"random keys into a large index", uuidIndex, between{1, 1.1}, between{3.5, 5}, between{1, 2}, same},
		{"the same with wal_compression", func(f *Facts) { uuidIndex(f); onTarget(f, func(s *Server) { s.CompressesWAL = true }) }, between{1, 1.1}, between{2.2, 3}, between{1, 2}, same},
		{"the same without full pages", func(f *Facts) { uuidIndex(f); onTarget(f, func(s *Server) { s.FullPageWrites = false }) }, between{1, 1.1}, between{1, 1.1}, between{1, 2}, same},
		{"checksums and many checkpoints", func(f *Facts) { onTarget(f, func(s *Server) { s.LogsHints, s.MaxWALBytes = true, 32<<20 }) }, same, between{1.4, 1.8}, same, same},
		{"one far shard", func(f *Facts) { onTarget(f, func(s *Server) { s.RoundTrip = 30 * time.Millisecond }) }, same, same, more, between{20, 100}},
		{"a slow processor", func(f *Facts) { onTarget(f, func(s *Server) { s.Probe *= 3 }) }, same, same, between{1.9, 2.1}, between{1.9, 2.1}},
		{"more workers", func(f *Facts) { f.Config.WorkersChosen = true }, same, same, between{0.5, 0.9}, same},
		{"a limit that is not reached", func(f *Facts) { f.Config.MaxCopyRate = 1 << 40 }, same, same, same, same},
		{"writes", func(f *Facts) { f.Tables[0].OwnWrites = 10_000 }, same, between{1.01, 1.2}, more, more},
		{"an old copy", func(f *Facts) { f.Tables[0].Kept, f.Tables[0].Empty = 1e6, false }, between{0, 0}, between{0, 0.01}, between{0.3, 1}, same},
		{"a large group", func(f *Facts) { f.Buckets = 5000 }, same, same, more, more},
		{"slower earlier moves", func(f *Facts) { earlier(f, "s0", 4) }, same, same, between{3, 4}, between{2.5, 4}},
		{"earlier moves over an unknown network", func(f *Facts) { earlier(f, "s9", 4) }, same, same, same, same},
	} {
		f := plain()
		c.change(&f)
		got, base := Of(f), Of(plain())
		judge := func(figure string, ratio float64, want between) {
			if !(ratio >= want[0] && ratio <= want[1]) {
				t.Errorf("%s: %s is %.2f times that of the plain move; want %v", c.name, figure, ratio, want)
			}
		}
		judge("disk", float64(got.DiskBytes)/float64(base.DiskBytes), c.disk)
		judge("WAL", float64(got.WALBytes)/float64(base.WALBytes), c.wal)
		judge("time", got.Seconds/base.Seconds, c.time)
		judge("pause", got.PauseMS/base.PauseMS, c.pause)
	}
}

func TestRateLimitSetsTheTime(t *testing.T) {
	f := plain()
	f.Config.MaxCopyRate = 1e6
	if got := Of(f).Seconds; got < 100 || got > 103 {
		t.Errorf("100 MB at 1 MB/s take %.1f s", got)
	}
}

func TestGroupsAddUpButForThePause(t *testing.T) {
	one, two := Of(plain()), Of(plain(), plain())
	if two.Rows != 2*one.Rows || math.Abs(two.Seconds-2*one.Seconds) > 0.02 || two.PauseMS != one.PauseMS {
		t.Errorf("one group: %+v\ntwo: %+v", one, two)
	}
}

func TestEmptyBucketHasFiniteFigures(t *testing.T) {
	f := plain()
	earlier(&f, "s0", 1)
	for _, tables := range [][]Table{nil, {{Leaves: 1, FillFactor: 1}}} {
		f.Tables = tables
		if e := Of(f); e.DiskBytes != 0 || !(e.Seconds > 0 && e.Seconds < 5) || !(e.PauseMS > 0 && e.PauseMS < 100) {
			t.Errorf("%+v", e)
		}
	}
}
