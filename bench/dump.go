package main

import (
	"bytes"
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
)

const dumpTime = "time to write the rows"

// lineCount is a reader of a dump that costs next to nothing.
type lineCount int64

func (n *lineCount) Write(p []byte) (int, error) {
	*n += lineCount(bytes.Count(p, []byte{'\n'}))
	return len(p), nil
}

// measureDump sets a dump, from the start of its process, beside one COPY on a connection that is open.
func measureDump(ctx context.Context, l *lab, out *section) error {
	out.Method = fmt.Sprintf("The narrow table. %s rows that nobody writes are dumped to a pipe, or read by one COPY TO STDOUT as text.", humanize.Comma(l.Rows))
	return l.withBinary(ctx, narrow(l.Rows), func(ctx context.Context, o *shipped) error {
		return out.inTurns(l.Rounds, []contender{ours, plainSQL}, func(who contender) error {
			var result outcome
			read := func(ctx context.Context) (err error) {
				var lines lineCount
				if result, err = o.runTo(ctx, &lines, "dump", o.bucket()); err == nil && int64(lines) < l.Rows {
					return fmt.Errorf("%w: the dump has %d lines", errWrongRows, lines)
				}
				return err
			}
			if who == plainSQL {
				read = o.copyToNowhere
			}
			took, err := timed(ctx, o.limited(read))
			if err == nil {
				out.add(dumpTime, "s", who, took.Seconds())
				out.addMemory(who, result)
			}
			return err
		})
	})
}

func dumpTargets(s *section) []target {
	return []target{
		{"a dump of " + humanize.Comma(s.Plan.Rows) + " rows, to one COPY of them", s.ratio(dumpTime, ours, plainSQL), atMost, 1.5, "x"},
		{"memory of that dump", s.median(peakMemory, ours), under, 50, " MB"},
	}
}
