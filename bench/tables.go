package main

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// target is a goal, with what was measured of it.
type target struct {
	what, unit string
	value      float64
	bound      bound
	limit      float64
}

type bound string

const (
	atMost  bound = "at most"
	atLeast bound = "at least"
	under   bound = "under"
)

func (t target) met() bool {
	return t.bound == atMost && t.value <= t.limit || t.bound == atLeast && t.value >= t.limit || t.bound == under && t.value < t.limit
}

func (r *results) targets() []target {
	pause, cost, bulk, catchUp, scale, huge := r.section("pause"), r.section("cost"), r.section("copy"), r.section("catchup"), r.section("scale"), r.section("huge")
	large, small, largest := at("pause", pause.Plan.Rows), at("pause", pause.Plan.SmallRows), scale.Plan.LargeRows
	ratio := func(s *section, name string, a, b contender) float64 { return s.median(name, a) / s.median(name, b) }
	return []target{
		{large + ", to the trigger design's", "x", ratio(pause, large, ours, triggers), atMost, 0.05},
		{large + ", to our " + small, "x", pause.median(large, ours) / pause.median(small, ours), atMost, 2},
		{"WAL of the guard outside a move", " bytes", cost.median(guardWAL, ours), atMost, 0},
		{"multixacts of the guard outside a move", "", cost.median(guardMultixact, ours), atMost, 0},
		{"WAL per transaction during a move, to the trigger design's", "x", ratio(cost, walPerWrite, oursMoving, triggersMoving), atMost, 0.5},
		{"copy rate, to the COPY pipe's", "x", ratio(bulk, copyRate, ours, copyPipe), atLeast, 0.85},
		{"time of an idle move, to a first sync and one digest", "x", ratio(bulk, idleMove, ours, nativeDigest), under, 1},
		{catchUpSpread + ", to a subscription's", "x", ratio(catchUp, catchUpSpread, ours, native), atLeast, 1.5},
		{catchUpHot + ", to a subscription's", "x", ratio(catchUp, catchUpHot, ours, native), atLeast, 2},
		{at("memory", largest), " MB", scale.median(peakMemory, ofRows(largest)), under, 256},
		{"memory through a transaction of " + humanize.IBytes(uint64(huge.Plan.TransactionBytes)), " MB", huge.median(peakMemory, hugeTransaction), under, 256},
		{at("time", largest) + ", to a tenth of them", "x", ratio(scale, wholeMove, ofRows(largest), ofRows(largest/10)), atMost, 12},
	}
}

func number(value float64) string { return humanize.Commaf(significant(value, 3)) }

func (r *results) tables() string {
	var b strings.Builder
	b.WriteString("# Benchmark results\n\nWritten by the benchmark. Targets are ratios of medians within one section.\n\n| target | goal | measured | |\n|---|---|--:|---|\n")
	for _, t := range r.targets() {
		if !math.IsNaN(t.value) {
			fmt.Fprintf(&b, "| %s | %s %s%s | %s%[4]s | %[6]s |\n", t.what, t.bound, number(t.limit), t.unit, number(t.value),
				map[bool]string{true: "met", false: "**missed**"}[t.met()])
		}
	}
	for _, s := range r.Sections {
		fmt.Fprintf(&b, "\n## %s\n\n%s\n\n%s. Began %s UTC, took %.0f s.", s.Name, s.Method, s.Machine, s.Began.UTC().Format(time.DateTime), s.Seconds)
		if !s.Finished {
			b.WriteString(" **It was cut short.**")
		}
		b.WriteString("\n\n| measure | | runs | median | least | p99 | most |\n|---|---|--:|--:|--:|--:|--:|\n")
		for _, m := range s.Measures {
			title := m.Name + " (" + m.Unit + ")"
			for _, l := range m.Lines {
				p99 := ""
				if len(l.Samples) >= 90 {
					p99 = number(quantile(l.Samples, 0.99))
				}
				fmt.Fprintf(&b, "| %s | %s | %d | %s | %s | %s | %s |\n", title, strings.ReplaceAll(string(l.Contender), "|", `\|`), len(l.Samples),
					number(quantile(l.Samples, 0.5)), number(quantile(l.Samples, 0)), p99, number(quantile(l.Samples, 1)))
				title = ""
			}
		}
	}
	return b.String()
}
