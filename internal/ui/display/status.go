package display

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/mattn/go-runewidth"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Beyond these a listing is summed up; --json has all of it.
const (
	maxRoutes     = 40
	maxEndedMoves = 10
	maxNamed      = 20
)

const (
	columnGap      = 2
	minColumnWidth = 9 // a UUID's first group
)

// Table writes rows in columns, with the users' text made harmless.
func Table(out io.Writer, rows [][]string) {
	w := tabwriter.NewWriter(out, 0, 0, columnGap, ' ', 0)
	for _, row := range rows {
		cells := seq.Map(row, refusal.Printable)
		fmt.Fprintln(w, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
	}
	_ = w.Flush() // a closed output is the reader's choice
}

// Routes lists routes, or with many of them counts each shard's. The routes of an unconfirmed shard come from the catalog alone.
func Routes(out io.Writer, shards []string, routes []catalog.Route, unconfirmed ...string) {
	doubt := map[string]string{}
	for _, shard := range unconfirmed {
		doubt[shard] = " (unconfirmed; see the warning)"
	}
	rows := [][]string{{"BUCKET", "SHARD", "EPOCH", "STATE"}}
	counts := map[string]int64{}
	for _, r := range routes {
		state := r.State
		if state == "" { // the default shard has its rows, and no guard for it
			state = "not registered yet"
		}
		if r.Target != nil {
			state += " to " + *r.Target
		}
		counts[r.Shard]++
		if len(routes) <= maxRoutes || state != "ACTIVE" && len(rows) <= maxRoutes {
			rows = append(rows, []string{r.Bucket, r.Shard, fmt.Sprint(r.Epoch), state + doubt[r.Shard]})
		}
	}
	if len(routes) > maxRoutes || len(routes) == 0 {
		totals := [][]string{{"SHARD", "BUCKETS"}}
		for _, shard := range shards {
			totals = append(totals, []string{shard, humanize.Comma(counts[shard]) + doubt[shard]})
		}
		Table(out, totals)
		if len(rows) == 1 {
			return
		}
		fmt.Fprintln(out)
	}
	Table(out, rows)
}

// Status writes routes, moves, and what needs attention.
func Status(out io.Writer, s cluster.Status) { writeStatus(out, s, widthOf(out)) }

// writeStatus fits the text into width columns. With 0 it shortens and breaks nothing.
func writeStatus(out io.Writer, s cluster.Status, width int) {
	writeUnsettled(out, s.Unsettled, width)
	Routes(out, s.Shards, s.Routes, s.Unconfirmed...)
	rows, notes := moveRows(s)
	if len(rows) > 1 {
		fmt.Fprintln(out)
		Table(out, fitColumn(rows, 1, width))
	}
	for _, m := range s.Moves[max(0, len(s.Moves)-maxEndedMoves):] {
		if len(m.History) > 0 {
			fmt.Fprintf(out, "\nHistory of move %d:\n", m.ID)
		}
		for _, event := range m.History {
			at := "  " + event.At.Local().Format(time.DateTime) + "  "
			for line := range strings.SplitSeq(event.Text, "\n") {
				fmt.Fprintln(out, at+hang(refusal.Printable(strings.TrimLeft(line, " ")), len(at), width))
				at = strings.Repeat(" ", len(at))
			}
		}
	}
	if s.Rebalance != "" {
		notes = append(notes, s.Rebalance)
	}
	for _, old := range s.OldCopies {
		notes = append(notes, fmt.Sprintf("%s keeps old copies of %s, with about %s; %s due for: bucketshift cleanup --all",
			old.Shard, Plural(old.Buckets, "bucket"), Plural(old.Rows, "row"), humanize.Comma(old.Due)))
	}
	shown := seq.Set(seq.Map(s.Unsettled, func(u cluster.Unsettled) string { return u.Problem }))
	for _, warning := range s.Warnings {
		if !shown[warning] {
			notes = append(notes, "warning: "+warning)
		}
	}
	if len(notes) > 0 {
		fmt.Fprintln(out)
	}
	for _, note := range notes {
		// What follows the prose is a remedy, whose commands must stay whole to be pasted.
		note = refusal.PrintableLines(note)
		if width > 0 {
			note = strings.Replace(note, "; run: ", "\n  run: ", 1)
		}
		prose, _, _ := strings.Cut(note, "\n")
		fmt.Fprintln(out, hang(prose, 2, width)+note[len(prose):])
	}
}

func writeUnsettled(out io.Writer, all []cluster.Unsettled, width int) {
	for _, u := range all[:min(len(all), maxNamed)] {
		fmt.Fprintf(out, "%s\n  %s\n", hang("error: "+refusal.Printable(u.Problem), 2, width), refusal.Printable(u.Remedy))
	}
	if len(all) > maxNamed {
		fmt.Fprintf(out, "error: %s recovery\n  run: bucketshift recover\n", english.Plural(len(all)-maxNamed, "more bucket needs", "more buckets need"))
	}
	if len(all) > 0 {
		fmt.Fprintln(out)
	}
}

// fitColumn shortens one column's cells by as much as the table is too wide.
func fitColumn(rows [][]string, column, width int) [][]string {
	if width == 0 {
		return rows
	}
	room := width - 1
	for i := range rows[0] {
		widest := 0
		for _, row := range rows {
			widest = max(widest, runewidth.StringWidth(refusal.Printable(row[i])))
		}
		if i != column {
			room -= widest + columnGap
		}
	}
	for _, row := range rows {
		row[column] = runewidth.Truncate(refusal.Printable(row[column]), max(room, minColumnWidth), "…")
	}
	return rows
}

// Outcome sums a move up in a sentence.
func Outcome(m catalog.Move) string {
	bucket := "bucket " + refusal.Arg(m.Bucket)
	switch {
	case m.Source == m.Target:
		return fmt.Sprintf("%s is on %s already", bucket, m.Target)
	case m.CutOver():
		text := fmt.Sprintf("%s moved from %s to %s: %s copied", bucket, m.Source, m.Target, Plural(m.RowsCopied, "row"))
		if m.RowsCopied == 0 && m.RowsVerified > 0 {
			text = fmt.Sprintf("%s moved from %s to %s: %s compared, none copied again", bucket, m.Source, m.Target, Plural(m.RowsVerified, "row"))
		}
		if m.PauseMS != nil {
			text += fmt.Sprintf(", writers paused for %.1f ms", *m.PauseMS)
		}
		if m.Phase == catalog.Moved {
			text += fmt.Sprintf("\nthe old copy stays on %s until you run: bucketshift cleanup %s", m.Source, refusal.Arg(m.Bucket))
		}
		return text
	case m.Phase == catalog.Cancelled:
		return fmt.Sprintf("the move of %s to %s is cancelled; %s owns it", bucket, m.Target, m.Source)
	case m.Paused:
		return fmt.Sprintf("the move of %s to %s is paused; while a process runs it, changes are still read", bucket, m.Target)
	}
	return fmt.Sprintf("the move of %s to %s is %s", bucket, m.Target, m.Phase)
}

// Pace says how fast a move may go.
func Pace(m catalog.Move, c *config.Config) string {
	own, rate := m.Options.Over(c), "no limit"
	if own.MaxCopyRate > 0 {
		rate = config.Bytes(own.MaxCopyRate).String() + "/s"
	}
	return fmt.Sprintf("bucket %s: copy rate %s, copy workers %d, throttle writers %s, max pause %s", refusal.Arg(m.Bucket), rate,
		own.CopyWorkers, map[bool]string{true: "on", false: "off"}[m.Options.ThrottleWriters], own.MaxPause)
}
