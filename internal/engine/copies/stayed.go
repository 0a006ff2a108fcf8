package copies

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/verify"
)

// Stayed is rows that a move has left behind, and that a later rule or column has brought into its old copies.
type Stayed struct {
	Copy     // only the buckets that have such rows, and no other change
	Suspects []Suspects
	Records  Records // as they are with those rows
}

// FindStayed explains why old copies differ from their records, where such rows are the only reason.
func (c Copy) FindStayed(ctx context.Context, records Records) (all []Stayed, err error) {
	byMove := map[int64][]string{}
	for _, bucket := range c.Scope.Buckets() {
		if r := records[bucket]; r != nil && c.checkable(r) == nil && !c.Layout.WholeTables() {
			byMove[r.Move] = append(byMove[r.Move], bucket)
		}
	}
	for move, buckets := range byMove {
		var placement Placement
		if err := c.DB.QueryRow(ctx, `SELECT (SELECT tables FROM bucketshift.old_placement WHERE move_id = $1)`, move).Scan(&placement); err != nil {
			return nil, err
		}
		s := Stayed{Copy: c.only(buckets), Records: Records{}}
		if s.Suspects, err = s.gained(ctx, placement); err != nil {
			return nil, err
		}
		if err := s.digestSuspects(ctx, records); err != nil {
			return nil, err
		}
		if len(s.Records) == 0 {
			continue
		}
		changed, err := s.only(slices.Collect(maps.Keys(s.Records))).Check(ctx, s.Records)
		if err != nil {
			return nil, err
		}
		maps.DeleteFunc(s.Records, func(bucket string, _ *Record) bool { return changed[bucket] != nil })
		if len(s.Records) > 0 {
			all = append(all, s.Only(slices.Collect(maps.Keys(s.Records))))
		}
	}
	return all, nil
}

// Only is the part of some of the buckets.
func (s Stayed) Only(buckets []string) Stayed {
	s.Copy, s.Records = s.only(buckets), maps.Clone(s.Records)
	maps.DeleteFunc(s.Records, func(bucket string, _ *Record) bool { return !s.Scope.Has(bucket) })
	return s
}

// digestSuspects gives each bucket that has suspects a record with them.
func (s Stayed) digestSuspects(ctx context.Context, before Records) error {
	for _, suspects := range s.Suspects {
		t := suspects.Table
		form := FormOf(t.Columns)
		for _, bucket := range s.Scope.Buckets() { // one move's records have the same forms, and Check finds any that has not
			if recorded, has := before[bucket].Digests[t.Family.ID()]; has {
				form = recorded.Form
			}
		}
		err := s.scan(ctx, t, form.hash(t), suspects.Where, func(bucket string, values pipeline.Row) {
			if s.Records[bucket] == nil {
				s.Records[bucket] = &Record{Move: before[bucket].Move, Digests: maps.Clone(before[bucket].Digests)}
			}
			s.Records[bucket].Digests.Add(t, form, verify.Digest{Rows: 1, Sum: string(values[0])})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Refusal is that of a bucket whose owner lacks such rows.
func (l Lack) Refusal(bucket, shard, owner string) *refusal.Refusal {
	return refusal.New(refusal.Refused, "bucket %s has left rows on %s: %s had stayed behind, joined the bucket by a new rule or column, and are not on %s",
		refusal.Arg(bucket), shard, l, owner).Then("to copy them there and then delete the old copy, %s",
		refusal.Run(refusal.Cleanup, "cleanup %s --now", refusal.Arg(bucket)).With(refusal.Send, ""))
}

// Unsent words the refusal of a move back, for those of the changed copies whose only change is such rows, and whose owner lacks some.
func (c Copy) Unsent(ctx context.Context, changed Obstacles, records Records, shard, owner string, db *pgxpool.Pool) (refusal.ByBucket, error) {
	found, err := c.only(slices.Collect(maps.Keys(changed))).FindStayed(ctx, records)
	causes := refusal.ByBucket{}
	for _, stayed := range found {
		lacking, err := stayed.Lacking(ctx, db, stayed.Suspects)
		if err != nil {
			return nil, err
		}
		for bucket, lack := range lacking {
			causes[bucket] = lack.Refusal(bucket, shard, owner)
		}
	}
	return causes, err
}
