package copies

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/cluster/standby"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/engine/shared"
	"github.com/bucketshift/bucketshift/internal/engine/survey"
	"github.com/bucketshift/bucketshift/internal/engine/tablesync"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/verify"
)

// Handover is what the attempt that has cut buckets over knows of them. Both of its streams are still open.
type Handover struct {
	Layout     *schema.Layout
	Departures *Departures
	// Proven is the source's digests from the proof, of the ranges that no change has touched since. Only a bucket that moves alone has any.
	Proven Digests
	Unread []copier.Piece // the other ranges
}

// Departed is the old copies of buckets that have been cut over.
type Departed struct {
	attempt.Pair
	Handover *Handover // nil for an attempt that did not make the cutover
	Rules    config.Tables
	// Distrusted says that an earlier attempt has failed, perhaps on the streams themselves.
	Distrusted bool

	unpublished []*schema.Table
}

// Seal records what the old copies are, and returns how many rows each has. A digest shows any write after it, and the source's stream
// any between the cutover and the digest. The target's shows any that changed the new copy in the instant between the proof and the cutover.
// Neither stream is acknowledged any further, so the rest of the group finds all of this still there.
func (d Departed) Seal(ctx context.Context) (rows map[string]int64, err error) {
	records := Records{}
	if d.Handover == nil { // an earlier attempt may have sealed some
		if records, err = Read(ctx, d.Source.Bulk, d.Scope.Buckets()); err != nil {
			return nil, err
		}
	}
	open := slices.DeleteFunc(slices.Clone(d.Scope.Buckets()), func(bucket string) bool {
		return records[bucket] != nil && records[bucket].Move == d.Claim.Move
	})
	if len(open) > 0 {
		d.Pair = d.Only(open)
		sealed, err := d.record(ctx)
		if err != nil {
			return nil, err
		}
		maps.Copy(records, sealed)
	}
	rows = map[string]int64{}
	for bucket, record := range records {
		rows[bucket] = record.Rows()
	}
	return rows, nil
}

func (d *Departed) record(ctx context.Context) (Records, error) {
	if d.Handover == nil {
		if err := d.resume(ctx); err != nil {
			return nil, err
		}
	}
	h := d.Handover
	triggers, err := On(d.Pair, d.Source, h.Layout).triggers(ctx) // before the digest, so that no write falls between the two
	if err != nil {
		return nil, err
	}
	var reading *Reading
	err = pipeline.Both(func() error { return d.drain(ctx, d.Target, h.Departures.OnTarget) }, func() error {
		return d.Source.Reads.Read(ctx, func(ctx context.Context, from standby.Source) (err error) {
			old := On(d.Pair, d.Source, h.Layout)
			old.DB = from.DB
			reading, err = old.readParts(ctx, partsOf(h.Unread, ProofForm), false)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	if err := d.drain(ctx, d.Source, h.Departures.OnSource); err != nil {
		return nil, err
	}
	// Any row of a bucket in a table or partition that is newer than the cutover is a stray one.
	occupants, err := copier.Occupants(ctx, d.Source.Bulk, d.Scope, d.unpublished)
	if err != nil {
		return nil, err
	}
	for bucket, t := range occupants {
		d.keep(bucket, fmt.Sprintf("%s is newer than the cutover and has rows of the bucket, so a write skipped the guard", t))
	}
	if h.Layout.HasOwned() {
		err := shared.Handover{
			Move: d.Claim.Move, Source: d.Source.Bulk, Target: d.Target.Bulk, SourceName: d.Source.Name, TargetName: d.Target.Name, Opening: d.Claim.Holding(),
		}.Run(ctx)
		if err != nil {
			return nil, err
		}
	}
	records, kept := Records{}, 0
	for _, bucket := range d.Scope.Buckets() {
		r := &Record{Move: d.Claim.Move, Digests: reading.Digests[bucket], Stray: h.Departures.suspicions.Stray[bucket], Triggers: triggers[bucket]}
		for id, proven := range h.Proven {
			r.Digests[id] = TableDigest{r.Digests[id].Plus(1, proven.Digest), proven.Form}
		}
		if records[bucket] = r; r.Stray != "" && kept < attempt.MaxWarnings {
			kept++
			d.Log.Warn().Msgf("%s; the old copy of bucket %s is kept", r.Stray, refusal.Arg(bucket))
		}
	}
	return records, pipeline.Transact(ctx, d.Source.Bulk, d.Claim.Holding(), func(tx *pipeline.Tx) error {
		keepPlacement(tx, d.Claim.Move, h.Layout.Moving)
		return Write(ctx, tx, records)
	})
}

// ProofForm is the form in which the proof hashes a table.
func ProofForm(t *schema.Table) Form { return FormOf(t.Compared()) }

const unprovable = "a slot was lost or a table redefined right after the cutover, so a write that skipped the guard cannot be ruled out"

func (d *Departed) keep(bucket, why string) { d.Handover.Departures.suspicions.NoteStray(bucket, why) }

func (d *Departed) keepAll(why string) {
	for _, bucket := range d.Scope.Buckets() {
		d.keep(bucket, why)
	}
}

// resume makes a handover out of what the shards have stored. The source's guards are MOVED, so its history has all that the checkpoint stands for.
func (d *Departed) resume(ctx context.Context) error {
	layout, _, err := survey.Discover(ctx, d.Bulk(), d.Rules, d.Scope.Buckets(), d.Source.Name, d.Target.Name)
	if err != nil {
		return err
	}
	var p pipeline.Pipeline
	h := &Handover{Layout: layout, Departures: NewDepartures(d.Target.Name, tablesync.AskSuspicions(&p, d.Claim.Move))}
	if d.Handover, err = h, p.To(ctx, d.Target.Bulk); err != nil {
		return err
	}
	if h.Unread, err = copier.Split(ctx, d.Source.Bulk, d.Scope, layout.Moving, digestSizes); err != nil {
		return err
	}
	// A wave's offers are deleted once the target's stream has shown its take_over.
	offered, err := d.Claim.Offered(ctx, d.Target.Bulk)
	if err != nil {
		return err
	}
	for _, bucket := range d.Scope.Buckets() {
		h.Departures.takenOver[bucket] = !slices.Contains(offered, bucket)
	}
	checkpoint, err := applier.ReadCheckpoint(ctx, d.Target.Bulk, d.Claim.Move)
	if err != nil {
		return err
	}
	published, err := d.Source.Slot.Publication(ctx, d.Source.Bulk)
	if err != nil {
		return err
	}
	if checkpoint == nil || published.Identity == "" || len(layout.Problems) > 0 || d.Distrusted {
		d.keepAll(unprovable)
		return nil
	}
	gained, err := Gained(ctx, d.Pair, d.Source, layout)
	if err != nil {
		return err
	}
	for bucket, why := range gained {
		d.keep(bucket, why)
	}
	for _, t := range layout.Moving {
		for _, leaf := range t.Leaves() {
			if published.Entry(leaf.OID) == 0 && published.Entry(t.Family.OID) == 0 {
				d.unpublished = append(d.unpublished, t.Only(leaf))
			}
		}
	}
	if checkpoint.Watch.At != 0 {
		if err := d.ReadTarget(ctx, layout.Moving, checkpoint.Watch.At); err != nil {
			return err
		}
	}
	selection := decoder.Selection{Leaves: decoder.Source.Follow(layout.Moving, decoder.Always), From: checkpoint.Position}
	return d.ReadSource(ctx, selection)
}

// drain reads the rest of a shard's stream. If that can never be read, all the copies are kept.
func (d *Departed) drain(ctx context.Context, s *attempt.Shard, take func(*change.Batch, *verify.Probes)) error {
	if s.Stream == nil {
		return nil
	}
	err := drain(ctx, d.Pair, s, verify.Verifier{Scope: d.Scope.Guarded(d.Claim.Move), Layout: d.Handover.Layout}, take)
	switch redefined, isRedefined := errors.AsType[decoder.RedefinedError](err); {
	case isRedefined:
		d.keepAll(fmt.Sprintf("%s at %s, right after the cutover, so a write that skipped the guard cannot be ruled out", redefined, refusal.Time(redefined.At)))
	case decoder.Broken(err):
		d.keepAll(unprovable)
	default:
		return err
	}
	return nil
}
