package dump

import (
	"context"
	"io"
	"time"

	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

const (
	// maxStall is how long the reader may take nothing. Meanwhile the snapshot keeps VACUUM from removing rows.
	maxStall = 30 * time.Minute
	// The gate is asked after this many bytes, or after fewer under a low rate.
	maxPieceBytes = 1 << 20
)

// output paces what is written, and can be interrupted while its reader takes nothing.
type output struct {
	ctx      context.Context
	to       io.Writer
	gate     *pace.Gate
	observe  func(Progress)
	progress Progress

	pieceBytes, unpaid int64
	began              time.Time // the present piece
}

func newOutput(ctx context.Context, to io.Writer, gate *pace.Gate, shard string, observe func(Progress)) *output {
	return &output{
		ctx: ctx, to: to, gate: gate, observe: observe, progress: Progress{Shard: shard},
		pieceBytes: min(maxPieceBytes, copier.ChunkSizes(0, gate.Limits().Rate).Ordered.Bytes), began: time.Now(),
	}
}

func (o *output) Write(p []byte) (int, error) {
	if o.unpaid >= o.pieceBytes {
		if err := o.gate.Pass(o.ctx, o.unpaid, time.Since(o.began)); err != nil {
			return 0, err
		}
		o.unpaid, o.began, o.progress.WaitingFor = 0, time.Now(), o.gate.Reason().Text
		o.observe(o.progress)
	}
	written := make(chan error, 1)
	go func() {
		_, err := o.to.Write(p)
		written <- err
	}()
	select {
	case err := <-written:
		if err != nil {
			return 0, refusal.New(refusal.Failed, "cannot write the dump: %v", err)
		}
	case <-o.ctx.Done():
		return 0, o.ctx.Err()
	case <-time.After(maxStall):
		return 0, refusal.New(refusal.Refused, "nothing has read the dump for %s", maxStall).Then("write it to a file, and load that")
	}
	o.unpaid, o.progress.Bytes = o.unpaid+int64(len(p)), o.progress.Bytes+int64(len(p))
	return len(p), nil
}
