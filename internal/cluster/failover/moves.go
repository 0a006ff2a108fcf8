package failover

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
)

// mismatch is how a move's shards stand behind what the catalog says of it.
type mismatch int

const (
	noMismatch  mismatch = iota
	notCutOver           // the catalog has a cutover that recover has undone
	notEnded             // a shard still takes part in a move that has ended, and is not cut over
	notRecorded          // the source has lost the record of its old copy
)

// mismatchOf takes a snapshot that was read after the move. A driver changes the shards first, so only a loss puts them behind.
func mismatchOf(m catalog.Move, s snapshot) mismatch {
	source, target := s.on(m.Source), s.on(m.Target)
	switch {
	case source.Is(fence.Migrating, m.Group) && m.Live && m.CutOver():
		return notCutOver
	case m.Live:
		return noMismatch
	case source.Is(fence.Migrating, m.Group):
		return notEnded
	case source.Owns() && source.Move <= m.Group && target.Move == m.Group &&
		(target.State == fence.Importing || target.State == fence.Moved && target.importing && m.Alone()):
		return notEnded
	case source.cutOver() && source.Move == m.Group && source.intent && source.kept < m.Group:
		return notRecorded
	}
	return noMismatch
}

// repairMoves leaves out the buckets that still need recovery.
func (r *recovery) repairMoves(ctx context.Context, snapshots map[string]snapshot, pending []verdict) error {
	_, skipped := byGuard(pending, func(v verdict) []fact { return v.snapshot })
	// The catalog is asked only about guards with work left, and names only moves that it takes to be further.
	var busy []catalog.Key
	for _, s := range snapshots {
		for _, f := range s {
			switch {
			case skipped[f.id()] != nil:
			case f.State == fence.Migrating, f.State == fence.Importing, f.State == fence.Moved && f.Token == "" && f.importing, f.cutOver() && f.intent && f.kept < f.Move:
				busy = append(busy, catalog.Key{Group: f.Move, Bucket: f.Bucket})
			}
		}
	}
	moves, err := r.cluster.Catalog.Beyond(ctx, busy)
	if err != nil || len(moves) == 0 {
		return err
	}
	snapshots = byName(r.read(ctx, catalog.Buckets(moves)))
	revived, hooked := map[int64]bool{}, r.cluster.Config.Hooks.After.Command != nil
	for _, m := range moves {
		s, outcome := snapshots[m.Bucket], ""
		if s.on(m.Source).inDoubt {
			continue
		}
		var done bool
		switch mismatchOf(m, s) {
		case noMismatch:
		case notCutOver:
			outcome = "its move to " + m.Target + " continues from before the cutover"
			done, err = r.cluster.Catalog.Revive(ctx, m, m.Goal, hooked, outcome)
		case notEnded:
			outcome = "its move to " + m.Target + " is cancelled, and its leftovers are removed"
			if done, err = r.cluster.Catalog.Revive(ctx, m, catalog.Cancel, hooked, outcome); done {
				revived[m.Group] = true
			} else if source := s.on(m.Source); err == nil && source.Move == m.Group {
				err = r.releaseIfOvertaken(ctx, m, source)
			}
		case notRecorded:
			outcome, done = "the old copy on "+m.Source+" is on record again", true
			err = r.onShard(ctx, m.Source, func(conn *pgx.Conn) error { return recordOldCopy(ctx, conn, s.on(m.Source)) })
		}
		if err != nil {
			return fmt.Errorf("repairing move %d: %w", m.ID, err)
		}
		if done {
			r.result.Steps = append(r.result.Steps, Step{m.Bucket, outcome})
		}
	}
	r.result.Revived = slices.Sorted(maps.Keys(revived))
	return nil
}

func (r *recovery) releaseIfOvertaken(ctx context.Context, m catalog.Move, source fact) error {
	past, err := r.cluster.Catalog.Past(ctx, []string{m.Bucket})
	if err != nil || !slices.ContainsFunc(past, func(later catalog.Move) bool { return later.Live && later.Group > m.Group }) {
		return err
	}
	return r.onShard(ctx, m.Source, func(conn *pgx.Conn) error { return release(ctx, conn, source) })
}
