package attempt

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// ErrRewound means that a shard uses WAL positions a second time, as one does that was restored.
const ErrRewound decoder.BrokenError = "a shard has gone back to an earlier state, as after a restore"

// MakeSlot makes the slot anew, and returns where it begins.
func (s *Shard) MakeSlot(ctx context.Context) (start pg.LSN, err error) {
	standing := s.env.Claim.Standing() // see AsClaimant
	err = s.Bulk.AcquireFunc(ctx, func(conn *pgxpool.Conn) (err error) {
		if start, err = s.Slot.Create(ctx, conn.Conn(), standing); pg.Code(err) != pg.DuplicateObject {
			return err
		}
		if err = s.Slot.Release(ctx, conn); err == nil { // an earlier attempt has left it
			start, err = s.Slot.Create(ctx, conn.Conn(), standing)
		}
		return err
	})
	if pg.Code(err) == pg.DuplicateObject { // Release drops only this database's
		return 0, refusal.New(refusal.Refused, "another database on %s has the slot %s: one was made as a copy of the other after init, so they name their slots alike", s.Name, s.Slot).
			Then("let the other database's move end; or cancel this one, and give it names of its own: bucketshift uninstall && bucketshift init")
	} else if err != nil {
		return 0, fmt.Errorf("creating the slot on %s: %w", s.Name, err)
	}
	return start, nil
}

// DropSlot drops the slot and the publication.
func (s *Shard) DropSlot(ctx context.Context) error { return s.Drop(ctx, s.Slot.Drop) }

// Drop ends the stream, and runs the method of the Slot that drops it, its publication or both.
func (s *Shard) Drop(ctx context.Context, drop func(context.Context, pg.Querier) error) error {
	if s.Started == "" {
		return errors.New(s.Name + " was not reached")
	}
	s.CloseStream()
	err := s.AsClaimant(ctx, s.Bulk, func(conn *pgxpool.Conn) error { return drop(ctx, conn) })
	if err == nil && !s.isTarget {
		s.env.Meter.Update(func(p *monitor.Progress) { p.RetainedWALBytes, p.LagBytes, p.LagSeconds = 0, 0, 0 })
	}
	return err
}

// ReadSource starts the source's stream. It ends with the attempt.
func (p Pair) ReadSource(ctx context.Context, selection decoder.Selection) error {
	return p.read(ctx, p.Source, selection)
}

// ReadTarget starts the target's stream. It reads only keys, since DDL on the target shows in the survey.
func (p Pair) ReadTarget(ctx context.Context, tables []*schema.Table, from pg.LSN) error {
	selection := decoder.Selection{Leaves: decoder.Target.Follow(tables, decoder.Always), From: change.Position{LSN: from}, KeysOnly: true}
	return p.read(ctx, p.Target, selection)
}

// Dial begins to connect for the stream, so that reading it later need not wait for that.
func (s *Shard) Dial(ctx context.Context) {
	if s.dialed == nil {
		s.dialed = sync.OnceValues(func() (*decoder.Stream, error) {
			return decoder.Dial(ctx, decoder.Config{Server: s.Server, Name: s.env.Claim.Name(), Queries: s.Light})
		})
		go s.dialed() //nolint:errcheck // read or CloseStream gets the result
	}
}

func (p Pair) read(ctx context.Context, s *Shard, selection decoder.Selection) error {
	selection.Slot, selection.Move, selection.Scope, selection.OnTarget = s.Slot, p.Claim.Move, p.Scope, s.isTarget
	s.Dial(ctx)
	stream, err := s.dialed()
	if s.dialed = nil; err == nil {
		stream.Begin(ctx, selection)
	}
	s.Stream, s.streamsFrom = stream, selection.From.LSN
	return err
}

// CloseStream ends the stream, if there is one.
func (s *Shard) CloseStream() {
	if s.dialed != nil {
		if unused, err := s.dialed(); err == nil {
			unused.Close()
		}
		s.dialed = nil
	}
	if s.Stream != nil {
		s.Stream.Close()
	}
}

// ReadTo passes on the stream's batches up to a watermark. It returns the batch that has the watermark, and does not pass that on.
// checkpoint is how far the caller has recorded the stream as read, or 0.
func (s *Shard) ReadTo(ctx context.Context, watermark *decoder.Watermark, checkpoint pg.LSN, each func(*change.Batch) error) (*change.Batch, error) {
	// A new watermark lies past all that was read before, unless the WAL has gone back. The stream would then skip it.
	if watermark.At <= max(s.streamsFrom, checkpoint) {
		return nil, ErrRewound
	}
	for {
		batch, err := s.Stream.Next(ctx)
		if err != nil || batch.Watermark == watermark.Nonce {
			return batch, err
		}
		if err := each(batch); err != nil {
			return nil, err
		}
	}
}
