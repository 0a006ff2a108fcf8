package display

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// entry is one row of status: a group, or one bucket's move.
type entry struct {
	catalog.Group
	name, buckets string
}

// moveRows has a row for each group and for each move that goes alone, and the notes on them. A group's own moves show only if few are asked for.
func moveRows(s cluster.Status) (rows [][]string, notes []string) {
	var entries []entry
	var errs []string
	oneBucket := len(s.Routes) == 1
	for _, g := range s.Groups {
		entries = append(entries, entry{g, fmt.Sprint("group ", g.ID), Plural(g.Buckets, "bucket")})
	}
	for i, m := range s.Moves {
		if m.Alone() || oneBucket {
			entries = append(entries, entry{m.AsGroup(), fmt.Sprint("move ", m.ID), m.Bucket})
		}
		if m.Error != nil && (m.Live || !m.Alone() || i >= len(s.Moves)-maxEndedMoves) {
			errs = append(errs, fmt.Sprintf("move %d: %s", m.ID, *m.Error))
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.ID, b.ID) })
	rows = [][]string{{"MOVE", "BUCKET", "FROM", "TO", "PHASE", "ROWS", "LAG", "WAL KEPT", "PAUSE"}}
	for i, e := range entries {
		if !e.Live && i < len(entries)-maxEndedMoves {
			continue
		}
		rows = append(rows, e.row())
		if !e.Alone() {
			notes = append(notes, e.name+": "+tally(e.Group))
		}
		if e.Driver != nil {
			notes = append(notes, e.name+" is run by "+refusal.Printable(e.Driver.Process))
		}
		if e.WaitingFor != nil {
			notes = append(notes, e.name+" is waiting for "+refusal.Printable(*e.WaitingFor))
		}
		if e.Live && e.StandbyTrouble != "" {
			notes = append(notes, e.name+": "+refusal.Printable(e.StandbyTrouble))
		}
	}
	return rows, append(notes, shortened(errs)...)
}

func tally(g catalog.Group) string {
	parts := []string{fmt.Sprintf("%s of %s moved", humanize.Comma(int64(g.Moved)), Plural(g.Buckets, "bucket"))}
	for _, count := range []struct {
		n    int
		word string
	}{{g.Held, "held"}, {g.Cancelled, "cancelled"}, {g.Refused, "with an error"}} {
		if count.n > 0 {
			parts = append(parts, humanize.Comma(int64(count.n))+" "+count.word)
		}
	}
	return strings.Join(parts, ", ")
}

func (e entry) row() []string {
	phase, lag, retained, pause := string(e.Phase), "-", "-", "-"
	if step := StepOf(e.Group); e.Live && step.Total > 0 {
		phase += fmt.Sprintf(" %d%%", min(100, 100*step.Done/step.Total))
	}
	switch {
	case !e.Live:
	case e.Halted():
		phase += " (stopped)"
	case e.Cancelling == e.LiveBuckets:
		phase += " (cancelling)"
	case e.Paused:
		phase += " (paused)"
	case e.Phase == catalog.Ready && e.Resting():
		phase += " (held)"
	}
	if e.Live {
		retained = config.Bytes(e.RetainedWALBytes).String()
	}
	if e.Live && e.Driver != nil {
		lag = config.Bytes(e.LagBytes).String()
	}
	if e.MaxPauseMS != nil {
		pause = fmt.Sprintf("%.1f ms", *e.MaxPauseMS)
	}
	return []string{fmt.Sprint(e.ID), e.buckets, e.Source, e.Target, phase, humanize.Comma(e.RowsCopied), lag, retained, pause}
}

func shortened(lines []string) []string {
	if len(lines) <= maxNamed {
		return lines
	}
	return append(lines[:maxNamed:maxNamed], fmt.Sprintf("and %s more; --json lists them all", humanize.Comma(int64(len(lines)-maxNamed))))
}

func someOf(out io.Writer, lines []string) {
	for _, line := range shortened(lines) {
		fmt.Fprintln(out, refusal.PrintableLines(line))
	}
}

// Summary says what has become of the moves of several buckets. cause says why one is not as it was asked to be, or returns nil.
func Summary(out io.Writer, moves []catalog.Move, cause func(catalog.Move) error) {
	var moved, unfinished, there, live int
	var rows int64
	var longest float64
	var left []string
	for _, m := range moves {
		switch err := cause(m); {
		case err != nil && m.CutOver():
			unfinished++
			left = append(left, err.Error())
		case err != nil:
			left = append(left, fmt.Sprintf("bucket %s has not moved: %s", refusal.Arg(m.Bucket), err))
		case m.Source == m.Target:
			there++
		case m.CutOver():
			moved, rows, longest = moved+1, rows+m.RowsCopied, max(longest, *cmp.Or(m.PauseMS, new(0.0)))
		default:
			live++
		}
	}
	if live > 0 {
		fmt.Fprintf(out, "%s queued or under way; bucketshift status shows their groups\n", Plural(live, "bucket"))
	}
	if moved > 0 || live+unfinished == 0 && there < len(moves) {
		fmt.Fprintf(out, "%s of %s moved: %s copied, no writer paused for more than %.1f ms\n",
			humanize.Comma(int64(moved)), Plural(len(moves), "bucket"), Plural(rows, "row"), longest)
	}
	if unfinished > 0 {
		fmt.Fprintf(out, "%s of %s cut over, but not finished\n", humanize.Comma(int64(unfinished)), Plural(len(moves), "bucket"))
	}
	if there > 0 {
		fmt.Fprintf(out, "on the target already: %s\n", Plural(there, "bucket"))
	}
	if slices.ContainsFunc(moves, func(m catalog.Move) bool { return m.Phase == catalog.Moved }) {
		fmt.Fprintln(out, "the old copies stay until you run: bucketshift cleanup --all")
	}
	someOf(out, left)
}

// Cleaned says which old copies a cleanup has deleted, and why it has not deleted others.
func Cleaned(out io.Writer, deleted []catalog.Move, refused []catalog.Failure) {
	lines := seq.Map(deleted, func(m catalog.Move) string {
		return fmt.Sprintf("deleted the old copy of bucket %s on %s", refusal.Arg(m.Bucket), m.Left())
	})
	if len(lines) > maxNamed {
		lines = []string{"deleted " + humanize.Comma(int64(len(deleted))) + " old copies"}
	}
	someOf(out, lines)
	someOf(out, seq.Map(refused, func(f catalog.Failure) string { return f.Cause.Error() }))
}
