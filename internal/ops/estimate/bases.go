package estimate

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/config"
)

// Bases say what each figure rests on, for people.
type Bases struct {
	Rows  string `json:"rows"`
	Disk  string `json:"disk"`
	WAL   string `json:"wal"`
	Time  string `json:"time"`
	Pause string `json:"pause"`
}

// clauses are the parts of one basis.
type clauses []string

func (c *clauses) add(applies bool, format string, args ...any) {
	if applies {
		*c = append(*c, fmt.Sprintf(format, args...))
	}
}

func (c clauses) String() string { return strings.Join(c, "; ") }

// explain takes the servers and the limits from the largest group.
func explain(c cost, groups []Facts, largest Facts) Bases {
	if len(groups) == 0 {
		const why = "nothing has to move"
		return Bases{why, why, why, why, why}
	}
	var rows, disk, wal, took, pause clauses
	rows.add(true, "%s", methods(groups))
	rows.add(largest.SharedTables > 0, "the rows of %s are not counted", english.Plural(largest.SharedTables, "shared table", ""))

	var parts clauses
	parts.add(true, "%s of rows", config.Bytes(c.heap))
	parts.add(c.toast > 0, "%s of TOAST", config.Bytes(c.toast))
	parts.add(true, "%s of indexes", config.Bytes(c.indexes))
	disk.add(true, "%s, by the rows' stored sizes", english.WordSeries(parts, "and"))
	disk.add(c.kept > 0, "about %s rows of the old copy are unchanged, and are not written again", humanize.Comma(int64(c.kept)))

	target := largest.Servers[largest.Target]
	wal.add(true, "%s for rows and index entries", config.Bytes(c.records))
	wal.add(c.images > 0, "%s of pages that are logged whole", config.Bytes(c.images))
	wal.add(!target.FullPageWrites, "full_page_writes is off")
	wal.add(target.CompressesWAL, "wal_compression is taken to halve a page")

	trip, rate := largest.roundTrip().Round(10*time.Microsecond), largest.ownWrites()
	parts = nil
	spent := func(seconds float64, on string) { parts.add(seconds >= c.seconds()/20, "%s %s", Span(seconds), on) }
	spent(c.bulk, "to copy and compare")
	spent(c.limited, fmt.Sprintf("of waiting for max_copy_rate, %s/s", config.Bytes(largest.Config.MaxCopyRate)))
	spent(c.catchUp, "to catch up")
	spent(c.setUp, "for set-up and cutover")
	spent(c.network, fmt.Sprintf("for round trips of %s", trip))
	took.add(true, "%s", strings.Join(parts, ", "))
	took.add(largest.Config.WorkersChosen, "copy_workers is %d", largest.Config.CopyWorkers)
	took.add(c.earlier > 0, "corrected by %s", english.Plural(c.earlier, "earlier move", ""))
	took.add(c.earlier == 0, "no earlier move to go by, so disks and bandwidth are taken to be fast")

	pause.add(true, "round trips of %s, and %s", trip, english.Plural(len(largest.Tables), "table", ""))
	pause.add(largest.Watched && rate == 0, "no writes were seen")
	pause.add(rate > 0, "about %s rows change a second, if the tables' writes are spread as their rows are", humanize.CommafWithDigits(rate, 1))
	pause.add(!largest.Watched, "writes were not measured")
	pause.add(largest.Buckets > fence.MaxWave, "each wave of %d buckets has a pause of its own", fence.MaxWave)
	pause.add(c.earlier > 0, "corrected by %s", english.Plural(c.earlier, "earlier move", ""))
	return Bases{Rows: rows.String(), Disk: disk.String(), WAL: wal.String(), Time: took.String(), Pause: pause.String()}
}

func methods(groups []Facts) string {
	var tables [Guessed + 1]int
	for _, f := range groups {
		for _, t := range f.Tables {
			tables[t.Method]++
		}
	}
	var each clauses
	for method, how := range [...]string{Counted: "counted", FromStatistics: "from the statistics", Sampled: "sampled", Guessed: "too few for a sample, and so guessed,"} {
		each.add(tables[method] > 0, "%s in %s", how, english.Plural(tables[method], "table", ""))
	}
	each.add(each == nil, "there are no tables")
	return strings.Join(each, ", ")
}

// Span writes seconds no more exactly than an estimate deserves.
func Span(seconds float64) string {
	switch {
	case seconds < 0.1:
		return fmt.Sprintf("%.2f s", seconds)
	case seconds < 10:
		return fmt.Sprintf("%.1f s", seconds)
	case seconds < 120:
		return fmt.Sprintf("%.0f s", seconds)
	case seconds < 2*3600:
		return fmt.Sprintf("%.0f min", seconds/60)
	}
	return fmt.Sprintf("%.1f h", seconds/3600)
}
