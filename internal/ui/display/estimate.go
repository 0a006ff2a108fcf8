package display

import (
	"fmt"
	"io"

	"github.com/dustin/go-humanize"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/estimate"
)

// Estimate writes each figure of a move to a target, with what it rests on.
func Estimate(out io.Writer, e *estimate.Estimate, target string) {
	lines := [][3]string{
		{"rows", humanize.Comma(e.Rows), e.Bases.Rows},
		{"disk on " + target, config.Bytes(e.DiskBytes).String(), e.Bases.Disk},
		{"WAL on " + target, config.Bytes(e.WALBytes).String(), e.Bases.WAL},
		{"time", estimate.Span(e.Seconds), e.Bases.Time},
		{"pause", fmt.Sprintf("%.0f ms", e.PauseMS), e.Bases.Pause},
	}
	var names, figures int
	for _, line := range lines {
		names, figures = max(names, len(line[0])), max(figures, len(line[1]))
	}
	for _, line := range lines {
		start := fmt.Sprintf("%-*s  %*s  ", names, line[0], figures, line[1])
		fmt.Fprintln(out, start+hang(line[2], len(start), widthOf(out)))
	}
}
