package display

import (
	"fmt"
	"io"

	"github.com/dustin/go-humanize"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/ops/rebalance"
)

// Top writes a ranking, and what its figures rest on.
func Top(out io.Writer, r *rebalance.Ranking) {
	heading := []string{"BUCKET", "SHARD", "SIZE", "ROWS"}
	if r.Bases.Load != "" {
		heading = append(heading, "WRITES/S")
	}
	rows := [][]string{append(heading, "OF ITS SHARD")}
	for _, b := range r.Buckets {
		row := []string{b.Bucket, b.Shard, config.Bytes(b.Bytes).String(), humanize.Comma(b.Rows)}
		if b.WritesPerSecond != nil {
			row = append(row, humanize.CommafWithDigits(*b.WritesPerSecond, 1))
		}
		rows = append(rows, append(row, fmt.Sprintf("%.1f%%", 100*b.Share)))
	}
	Table(out, rows)
	fmt.Fprintf(out, "\n%s of %s, by %s\n", humanize.Comma(int64(len(r.Buckets))), Plural(r.Total, "bucket"), r.By)
	fmt.Fprintln(out, hang("size: "+r.Bases.Size, 2, widthOf(out)))
	if r.Bases.Load != "" {
		fmt.Fprintln(out, hang("load: "+r.Bases.Load, 2, widthOf(out)))
	}
}
