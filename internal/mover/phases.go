package mover

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/internal/catalog"
	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/copier"
	"github.com/bucketshift/bucketshift/internal/hook"
	"github.com/bucketshift/bucketshift/internal/pace"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

const (
	maxChunkBytes = 32 << 20
	// The stream has caught up when a drain takes no longer than this.
	caughtUp = 2 * time.Second
	// Enough rounds for a real clash to stop the move, and for a real difference to be confirmed.
	maxRounds = 10
	// Dirty keys are compared this often while nothing presses.
	roundInterval = 500 * time.Millisecond
)

func (a *attempt) copy(ctx context.Context) (catalog.Phase, error) {
	chunks, err := a.loadChunks(ctx)
	if err != nil {
		return "", err
	}
	if err := a.applier.AdvanceSequences(ctx); err != nil {
		return "", err
	}
	if len(chunks) == 0 {
		if err := a.awaitEarlierCommits(ctx); err != nil {
			return "", err
		}
		if chunks, err = a.copier.Plan(ctx, a.chunkSize()); err != nil {
			return "", err
		}
		a.adopt(chunks)
	}
	hook.At(hook.Planned)
	if err := a.copier.Copy(ctx, chunks); err != nil {
		return "", err
	}
	hook.At(hook.Copied)
	return catalog.CatchingUp, a.applier.EndParking(ctx)
}

// chunkSize keeps a chunk to about half a second of a limited rate, since the limit acts between chunks.
func (a *attempt) chunkSize() copier.Size {
	size := copier.Size{Rows: a.Config.ChunkRows, Bytes: maxChunkBytes}
	if rate := a.gate.Limits().Rate; rate > 0 {
		size.Bytes = min(size.Bytes, max(rate/2, 64<<10))
	}
	return size
}

func (a *attempt) loadChunks(ctx context.Context) ([]copier.Chunk, error) {
	chunks, err := a.copier.Load(ctx)
	a.adopt(chunks)
	return chunks, err
}

func (a *attempt) adopt(chunks []copier.Chunk) {
	a.ranges = nil
	a.meter.update(func(p *catalog.Progress) {
		p.RowsTotal, p.RowsCopied, p.RowsCovered, p.BytesCopied = 0, 0, 0, 0
		for _, k := range chunks {
			p.RowsTotal += k.Rows
		}
	})
	for _, k := range chunks {
		if a.ranges = append(a.ranges, k.Range); k.Done {
			a.count(k)
		}
	}
}

func (a *attempt) count(k copier.Chunk) {
	a.meter.update(func(p *catalog.Progress) {
		p.RowsCopied, p.RowsCovered, p.BytesCopied = p.RowsCopied+k.Copied, p.RowsCovered+k.Rows, p.BytesCopied+k.Bytes
	})
}

// mend owes the keys of a range that differ. It serves a copy onto existing rows, a chunk that clashed, and a repair.
func (a *attempt) mend(ctx context.Context, r schema.Range) (owed int64, err error) {
	seen := map[change.Key]bool{} // a row that differs comes once from each side
	_, err = a.verifier.Bulk.Diff(ctx, a.scope, r, func(keys []change.Key) error {
		if len(seen) > 4*int(a.Config.ChunkRows) {
			clear(seen) // the count may then be high, but memory stays bounded
		}
		for _, key := range keys {
			if !seen[key] {
				seen[key], owed = true, owed+1
			}
		}
		return a.applier.Owe(ctx, r.Table, keys)
	})
	return owed, err
}

func (a *attempt) catchUp(ctx context.Context) (catalog.Phase, error) {
	for round := 1; ; round++ {
		began := time.Now()
		settled, err := a.settleAll(ctx)
		if err != nil {
			return "", err
		}
		if time.Since(began) < caughtUp && (settled.Left == 0 || round >= maxRounds) {
			hook.At(hook.CaughtUp)
			return catalog.Verifying, nil
		}
	}
}

// settleAll is for when many keys may be owed, so it goes at the copy's pace.
func (a *attempt) settleAll(ctx context.Context) (applier.Settlement, error) {
	if err := a.drain(ctx); err != nil {
		return applier.Settlement{}, err
	}
	began := time.Now()
	settled, err := a.applier.Settle(ctx, func(bytes int64) error {
		defer func() { began = time.Now() }()
		return a.gate.Pass(ctx, bytes, time.Since(began))
	})
	if settled.Unguarded != nil {
		a.pump.mu.Lock()
		a.pump.unguarded = settled.Unguarded
		a.pump.mu.Unlock()
		a.meter.update(func(p *catalog.Progress) { p.UnguardedWrites++ })
	}
	return settled, err
}

// round catches up once and compares the dirty keys. It returns how many keys are still in doubt.
func (a *attempt) round(ctx context.Context) (int, error) {
	if err := a.drain(ctx); err != nil {
		return 0, err
	}
	settled, err := a.applier.Settle(ctx, nil)
	if err != nil {
		return 0, err
	}
	applied, _, _ := a.pump.state()
	return a.verifier.Recheck(ctx, applied, settled.Left == 0)
}

func (a *attempt) verify(ctx context.Context) (catalog.Phase, error) {
	move, _ := a.move()
	var repaired atomic.Int64
	if move.RepairAsked > move.VerifyAnswered {
		err := pace.Each(ctx, a.gate, a.ranges, func(ctx context.Context, r schema.Range) (int64, error) {
			owed, err := a.mend(ctx, r)
			repaired.Add(owed)
			return 0, err
		})
		if err != nil {
			return "", err
		}
		if _, err := a.catchUp(ctx); err != nil {
			return "", err
		}
	}
	report, err := a.compareInFull(ctx)
	if err != nil {
		return "", err
	}
	if a.mustCompareAgain(move, report) {
		a.log.Info().Msg("more keys changed than can be tracked; comparing in full again")
		return catalog.CatchingUp, nil
	}
	a.failures, report.Repaired = 0, repaired.Load()
	a.showBlockers(move, report)
	// The phase first, so that whoever reads the answer finds the move ready.
	if err := a.lease.SetPhase(catalog.Ready, a.progress()); err != nil {
		return "", err
	}
	if err := a.lease.Answer(move.VerifyAsked, report); err != nil {
		return "", err
	}
	_, err = a.refresh()
	return catalog.Ready, err
}

func (a *attempt) compareInFull(ctx context.Context) (verify.Report, error) {
	if err := a.halted(ctx, func() error { a.verifier.Begin(); return nil }); err != nil {
		return verify.Report{}, err
	}
	compared := make(chan error, 1)
	a.tasks.Go(func() { compared <- a.verifier.Compare(ctx, a.gate, a.ranges) })
	for comparing := true; comparing; {
		wait := roundInterval
		if a.verifier.Suspects() > change.KeysPerPage {
			wait = time.Millisecond
		}
		select {
		case err := <-compared:
			if comparing = false; err != nil {
				return verify.Report{}, err
			}
		case <-time.After(wait):
			if a.verifier.Dirty() > 0 {
				if _, err := a.round(ctx); err != nil {
					return verify.Report{}, err
				}
			}
		}
	}
	// Under load some key is always late, so this ends with the suspects, and not with the doubt.
	for round := 1; round <= maxRounds && a.verifier.Dirty() > 0; round++ {
		doubtful, err := a.round(ctx)
		if err != nil {
			return verify.Report{}, err
		}
		if doubtful == 0 || round >= 3 && a.verifier.Suspects() <= len(a.verifier.Report().Differences) {
			break
		}
	}
	return a.verifier.Report(), nil
}

// mustCompareAgain is true when the proof has a hole, unless known differences block the cutover anyway.
func (a *attempt) mustCompareAgain(move catalog.Move, report verify.Report) bool {
	return !a.verifier.Covers() && Verdict(move, report) == nil
}
