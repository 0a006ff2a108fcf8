package display

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
)

// A rate is taken over one to two of these, so that the time left soon follows a change of pace.
const rateWindow = 15 * time.Second

// Within the first window, the time left is shown only up to this many times the step's age: small tables end first, and say little of the rest.
const maxForecast = 10

// Step is a stretch of long work as it stands now.
type Step struct {
	Name        string
	Done, Total int64 // Total is 0 if the work has no measure
	Unit        string
	Note        string
}

// StepOf says what a live group is doing.
func StepOf(g catalog.Group) Step {
	name := g.Name()
	if !g.Alone() {
		name = Plural(g.Buckets, "bucket")
	}
	s := Step{Name: fmt.Sprintf("%s: %s", name, g.Phase), Unit: "rows"}
	switch {
	case g.Cancelling == g.LiveBuckets && g.Phase != catalog.Moved:
		s.Name = name + ": cancelling"
	case g.Phase == catalog.Moved:
		s.Note = "checksumming the old copy"
	case g.Phase == catalog.Copying:
		s.Done, s.Total = g.RowsCovered, g.RowsTotal
	case g.Phase == catalog.Verifying:
		s.Done, s.Total = g.RowsVerified, g.RowsTotal
	case g.Phase == catalog.CatchingUp && g.LagBytes > 0:
		s.Note = "lag " + config.Bytes(g.LagBytes).String()
	case g.Phase == catalog.Ready && g.Resting():
		s.Note = "held in sync until it is cut over or cancelled"
	case g.Phase == catalog.Ready && g.Stopped+g.Held+g.Cancelling == g.LiveBuckets:
		s.Name = fmt.Sprintf("%s: cancelling %s of them", name, humanize.Comma(int64(g.Cancelling)))
	case g.Phase == catalog.Ready && !g.Alone():
		s = Step{Name: name + ": cutting over", Done: int64(g.Moved), Total: int64(g.Buckets), Unit: "buckets"}
	}
	if g.WaitingFor != nil {
		s.Note = "waiting for " + *g.WaitingFor
	}
	return s
}

// Plural writes a count with its noun, as in "1 row" and "4,001 rows".
func Plural[N int | int64](n N, noun string) string { return english.Plural(int(n), noun, "") }

func (s Step) measure(rate float64, age time.Duration) string {
	if s.Total == 0 {
		return ""
	}
	text := fmt.Sprintf("%s of %s %s", brief(float64(s.Done)), brief(float64(max(s.Total, s.Done))), s.Unit)
	if max(s.Total, s.Done) == 1 {
		text = strings.TrimSuffix(text, "s")
	}
	if rate <= 0 || s.Done >= s.Total {
		return text
	}
	if age < rateWindow && float64(s.Total-s.Done)/rate > maxForecast*age.Seconds() {
		return fmt.Sprintf("%s, %s/s", text, brief(rate))
	}
	return fmt.Sprintf("%s, %s/s, %s left", text, brief(rate), roughly(float64(s.Total-s.Done)/rate))
}

// brief writes a count in at most four characters.
func brief(n float64) string {
	unit := 0
	units := []string{"", "k", "M", "G", "T"}
	for ; n >= 999.5 && unit < len(units)-1; unit++ {
		n /= 1000
	}
	if n >= 9.95 {
		return fmt.Sprintf("%.0f%s", n, units[unit])
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", n), ".0") + units[unit]
}

func roughly(seconds float64) string {
	switch whole := int64(seconds) + 1; {
	case whole < 100:
		return fmt.Sprintf("%ds", whole)
	case whole < 100*60:
		return fmt.Sprintf("%.0fm", seconds/60)
	default:
		return brief(seconds/3600) + "h"
	}
}

type reading struct {
	at   time.Time
	done int64
}

type speedometer struct{ older, newer reading }

// rate is 0 until there is a second to go by.
func (s *speedometer) rate(done int64) float64 {
	now := reading{time.Now(), done}
	switch {
	case s.older.at.IsZero():
		s.older, s.newer = now, now
	case now.at.Sub(s.newer.at) >= rateWindow && done > s.newer.done: // a window without a chunk would show no rate
		s.older, s.newer = s.newer, now
	}
	if took := now.at.Sub(s.older.at); took >= time.Second {
		return float64(done-s.older.done) / took.Seconds()
	}
	return 0
}
