package display

import (
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/planner"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

const (
	shareWidth = 24
	// Beyond this a list of moves is cut short; --json and --out have all of it.
	maxPlanMoves = 200
)

// Plan writes each shard before and after, the moves in order, and what they cost.
func Plan(out io.Writer, p *rebalance.Plan) {
	planShards(out, p)
	for i, split := range p.Splits[:min(len(p.Splits), maxPlanMoves)] {
		if i == 0 {
			fmt.Fprintln(out)
		}
		fmt.Fprintln(out, "split", refusal.Printable(split.String()))
	}
	if len(p.Moves) > 0 {
		rows := [][]string{{"#", "BUCKET", "FROM", "TO", "SIZE", "ROWS"}}
		for i, m := range p.Moves[:min(len(p.Moves), maxPlanMoves)] {
			rows = append(rows, []string{fmt.Sprint(i + 1), m.Bucket, m.Source, m.Target, config.Bytes(m.Bytes).String(), humanize.Comma(m.Rows)})
		}
		rows[1] = append(rows[1], "(canary)")
		fmt.Fprintln(out)
		Table(out, rows)
		if len(p.Moves) > maxPlanMoves {
			fmt.Fprintf(out, "and %s more; plan --out FILE lists them all\n", humanize.Comma(int64(len(p.Moves)-maxPlanMoves)))
		}
		fmt.Fprintf(out, "\n%s, %s, roughly %s\n", Plural(len(p.Moves), "move"), config.Bytes(p.Bytes), time.Duration(math.Ceil(p.EstimatedSeconds))*time.Second)
		if e := p.Estimate; e != nil {
			fmt.Fprintf(out, "the targets write about %s of WAL, and a bucket's writers pause for about %.0f ms\n", config.Bytes(e.WALBytes), e.PauseMS)
		}
	} else {
		fmt.Fprintln(out, "\nnothing to move")
	}
	if s := p.Spread; s != nil && p.Drain == "" {
		fmt.Fprintf(out, "by %s, the furthest shard is %.1f%% from its share now, and %.1f%% after; the threshold is %.4g%%\n", p.By, 100*s.Before, 100*s.After, 100*s.Threshold)
		if s.After > s.Threshold+0.0005 {
			fmt.Fprintln(out, "it stays above the threshold: "+refusal.Printable(p.Shortfall))
		}
	}
	if p.Sampled {
		fmt.Fprintln(out, "large tables were sampled, so sizes are estimates")
	}
	for _, note := range p.Notes {
		fmt.Fprintln(out, refusal.Printable(note))
	}
}

func planShards(out io.Writer, p *rebalance.Plan) {
	var most, load int64
	for _, s := range p.Shards {
		most, load = max(most, s.Before.Amount(p.By), s.After.Amount(p.By)), load+s.Before.Load
	}
	rows := [][]string{{"SHARD", "", strings.ToUpper("by " + string(p.By)), "BUCKETS", "SIZE", "ROWS"}}
	withLoad := load > 0 || p.By == planner.ByLoad
	if withLoad {
		rows[0] = append(rows[0], "WRITES/S")
	}
	rows[0] = append(rows[0], "SPACE NEEDED")
	add := func(name, when string, h planner.Holding, needs string) {
		filled := int(math.Round(shareWidth * float64(h.Amount(p.By)) / float64(max(most, 1))))
		row := []string{
			name, when, strings.Repeat("#", filled) + strings.Repeat(".", shareWidth-filled),
			humanize.Comma(h.Buckets), config.Bytes(h.Bytes).String(), humanize.Comma(h.Rows),
		}
		if withLoad {
			row = append(row, humanize.CommafWithDigits(float64(h.Load)/60, 1))
		}
		rows = append(rows, append(row, needs))
	}
	for _, s := range p.Shards {
		needs := "-"
		if s.Needs > 0 {
			needs = config.Bytes(s.Needs).String()
		}
		add(s.Name, "before", s.Before, "-")
		add("", "after", s.After, needs)
	}
	Table(out, rows)
}

// Run shows a whole rebalance's progress, with what its live moves are doing.
func (p *Progress) Run(run *rebalance.Run, live []catalog.Group) {
	notes := []string{fmt.Sprintf("%s of %s", config.Bytes(run.BytesDone), config.Bytes(run.BytesTotal))}
	for _, g := range live {
		note := StepOf(g).Name
		if g.WaitingFor != nil {
			note += ", waiting for " + *g.WaitingFor
		} else if !g.Admitted {
			note += ", queued behind other moves or for a replication slot"
		}
		notes = append(notes, note)
	}
	name := "rebalance: " + string(run.State)
	if run.State == rebalance.Running && run.Canary.Bucket == nil {
		name = "rebalance: canary"
	}
	p.Show(Step{Name: name, Done: run.MovesDone + run.MovesSkipped, Total: run.MovesTotal, Unit: "moves", Note: strings.Join(notes, "; ")})
}

// Run sums a rebalance up, and lists the steps that are under way or were skipped.
func Run(out io.Writer, run *rebalance.Run) {
	fmt.Fprintln(out, RunLine(run))
	var longest float64
	var lines []string
	for _, step := range run.Steps {
		if step.PauseMS != nil {
			longest = max(longest, *step.PauseMS)
		}
		switch {
		case step.State == rebalance.Moving && step.Phase != nil:
			lines = append(lines, fmt.Sprintf("bucket %s, %s to %s: %s", refusal.Arg(step.Bucket), step.Source, step.Target, *step.Phase))
		case step.Note != nil:
			lines = append(lines, fmt.Sprintf("bucket %s was skipped: %s", refusal.Arg(step.Bucket), *step.Note))
		}
	}
	someOf(out, lines)
	if longest > 0 {
		fmt.Fprintf(out, "the longest pause of any bucket's writers was %.1f ms\n", longest)
	}
}

// RunLine says how far a run has come.
func RunLine(run *rebalance.Run) string {
	return fmt.Sprintf("rebalance %d is %s: %s of %s, %s of %s", run.ID, run.State,
		humanize.Comma(run.MovesDone), Plural(run.MovesTotal, "move"), config.Bytes(run.BytesDone), config.Bytes(run.BytesTotal))
}
