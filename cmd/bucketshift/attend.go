package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/control"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/ui/display"
)

// moveList is what a command prints under --json that was given several buckets, or a file of them.
// It encodes one move at a time, since the text of them all would double the command's memory.
func moveList(moves []catalog.Move) func(io.Writer) error {
	return func(w io.Writer) error {
		out := bufio.NewWriter(w)
		fmt.Fprint(out, "{\n  \"moves\": [")
		before, end := "\n    ", "]"
		for _, m := range moves {
			text, err := json.MarshalIndent(m, "    ", "  ")
			if err != nil {
				return err
			}
			fmt.Fprintf(out, "%s%s", before, text)
			before, end = ",\n    ", "\n  ]"
		}
		fmt.Fprintf(out, "%s\n}\n", end)
		return out.Flush()
	}
}

// printMoves sums several moves up. Their JSON is a list only if the command was given several buckets, and otherwise the first move.
func (a *app) printMoves(moves []catalog.Move, outcome func(catalog.Move) error) error {
	for i, m := range moves {
		if err := outcome(m); err != nil && m.Error == nil {
			moves[i].Error = new(err.Error())
		}
	}
	summary := func() { display.Summary(os.Stdout, moves, outcome) }
	switch {
	case a.several:
		return a.write(moveList(moves), summary)
	case len(moves) > 1:
		return a.print(moves[0], summary)
	}
	return a.print(moves[0], func() {
		if outcome(moves[0]) == nil {
			fmt.Println(display.Outcome(moves[0]))
		}
	})
}

// attend drives moves, or waits for their driver, and prints them. outcome returns the error of a move that has missed its goal.
func (a *app) attend(ctx context.Context, c *control.Control, moves []catalog.Move, until func(catalog.Move) bool, outcome func(catalog.Move) error) error {
	moves, err := c.Scheduler.Attend(ctx, moves, until)
	if ctx.Err() != nil {
		return interrupted(moves...)
	}
	if err != nil {
		return err
	}
	if err := a.printMoves(moves, outcome); err != nil {
		return err
	}
	if i := slices.IndexFunc(moves, func(m catalog.Move) bool { return m.Live && !m.Stopped && m.Driver == nil && outcome(m) != nil }); i >= 0 {
		a.log().Warn().Msgf("the move is held and no process is running it, so its slot retains WAL on %s until you run it again or cancel it", moves[i].Source)
	}
	return verdict(moves, outcome)
}

// verdict is the error of a command. With several buckets, it has the highest of their exit statuses.
func verdict(moves []catalog.Move, outcome func(catalog.Move) error) error {
	var causes []*refusal.Refusal
	what := "buckets did not get where you asked"
	for _, m := range moves {
		if err := outcome(m); err != nil {
			causes = append(causes, refusal.From(err))
			if m.CutOver() {
				what = "moves are not finished"
			}
		}
	}
	return worstOf(causes, len(moves), what)
}

func worstOf(causes []*refusal.Refusal, total int, what string) error {
	switch {
	case causes == nil:
		return nil
	case total == 1:
		return causes[0]
	}
	worst := slices.MaxFunc(causes, func(a, b *refusal.Refusal) int { return int(a.Status - b.Status) })
	return refusal.New(worst.Status, "%s of %s %s; for example, %s", humanize.Comma(int64(len(causes))), humanize.Comma(int64(total)), what, worst.Problem).Then("%s", worst.Remedy)
}

func interrupted(moves ...catalog.Move) error {
	move := moves[max(0, slices.IndexFunc(moves, func(m catalog.Move) bool { return m.Live }))]
	bucket := refusal.Arg(move.Bucket)
	r := refusal.New(refusal.Interrupted, "interrupted; unless another process is running the move, its slot retains WAL on %s", move.Source)
	if move.Goal == catalog.Cancel { // which drops the source's slot first, and may have been waiting for the target since
		r = refusal.New(refusal.Interrupted, "interrupted; the cancellation is not finished, and bucketshift status shows any slot that still retains WAL")
	}
	switch {
	case len(moves) > 1:
		return r.Then("to resume, run the same command again; bucketshift status shows what has moved")
	case move.Goal == catalog.Cancel:
		return r.Then("to finish, run: bucketshift cancel %s", bucket)
	case move.CutOver():
		return r.Then("to finish, run: bucketshift move %s --to %s", bucket, move.Target)
	}
	hold := map[catalog.Goal]string{catalog.Hold: " --hold"}[move.Goal]
	return r.Then("to resume, run: bucketshift move %[1]s --to %[2]s%[3]s\n  to abandon it, run: bucketshift cancel %[1]s", bucket, move.Target, hold)
}

// sayGroup tells a user who has named one bucket that the verb acts on others too.
func (a *app) sayGroup(move catalog.Move, verb string) {
	if !move.Alone() {
		a.log().Info().Msgf("bucket %s moves in group %d, of %s buckets; %s acts on the whole group",
			refusal.Arg(move.Bucket), move.Group, humanize.Comma(int64(move.GroupSize)), verb)
	}
}
