package driver

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster/maintenance"
	"github.com/bucketshift/bucketshift/internal/cluster/subscribers"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/copies"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/engine/replica"
	"github.com/bucketshift/bucketshift/internal/engine/survey"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/prepare/enforce"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

// followDefinitions gives the target the tables and other objects of buckets that are whole tables, as the source has them now.
// It leaves out what is best made once the rows are there. It returns the survey that holds afterwards.
func (r *run) followDefinitions(ctx context.Context, setup *replica.Setup, tables *survey.Survey) (_ *survey.Survey, err error) {
	if tables.NeedsIdentities() {
		if err := r.setIdentities(ctx, tables); err != nil {
			return nil, err
		}
		if tables, err = setup.TakeSurvey(ctx); err != nil {
			return nil, err
		}
	}
	if !tables.Layout.WholeTables() || tables.Impossible {
		return tables, nil
	}
	if setup.Begun && tables.Definitions.Undone.Early().Empty() {
		return tables, nil
	}
	// A migration that runs on every shard would find its work half done.
	err = maintenance.Await(ctx, r.Source.Bulk, func(reason string) { r.Meter.Wait(monitor.ForStep, reason, monitor.LetMigrationEnd) })
	if err == nil {
		err = r.define(ctx, tables)
	}
	if err != nil {
		return nil, err
	}
	hook.At(hook.Defined)
	return setup.TakeSurvey(ctx)
}

// setIdentities is for whole tables without a key, and for new partitions.
func (r *run) setIdentities(ctx context.Context, tables *survey.Survey) error {
	for i, shard := range []*attempt.Shard{r.Source, r.Target} {
		for _, t := range tables.Unidentified[i] {
			if err := pg.ExecWithShortLock(ctx, shard.Bulk, pg.Locked(t.Name), t.SetIdentity()); err != nil {
				return err
			}
			r.log.Info().Msgf("%s has no primary key, so on %s: %s", t, shard.Name, refusal.Printable(t.SetIdentity()))
		}
	}
	return nil
}

// define may drop a table and create it again. Its rows are then copied again, so they must hold no write that the source lacks.
func (r *run) define(ctx context.Context, tables *survey.Survey) error {
	records, err := copies.Read(ctx, r.Target.Bulk, r.moves.where(unforced).buckets())
	if err != nil {
		return err
	}
	maps.DeleteFunc(records, func(_ string, record *copies.Record) bool { return !record.Sealed() })
	old := copies.On(r.Only(slices.Collect(maps.Keys(records))), r.Target, tables.Theirs)
	if !tables.Definitions.Undone.Early().Empty() {
		if err := replica.CheckOldCopies(ctx, r.Pair, old, records); err != nil {
			return err
		}
	}
	dropped := false
	err = tables.Definitions.Apply(ctx, r.Pair, false, func(tx *pipeline.Tx, names []string) error {
		dropped = true
		return r.checkBeforeDrop(ctx, tx, names, tables.Theirs)
	})
	// Also after a failure, since some of it may have committed.
	theirs, lookErr := schema.Discover(ctx, r.Target.Bulk, tables.Rules.Tables, r.Scope.Buckets()...)
	if lookErr != nil {
		return cmp.Or(err, lookErr)
	}
	// Without triggers only empty tables are dropped, and a new digest could take in a write that has skipped the guard.
	if old.Layout = theirs; dropped && r.enforced && len(records) > 0 {
		err = cmp.Or(err, old.Reseal(ctx, r.Claim.Importing(), records))
	}
	if r.enforced {
		err = cmp.Or(err, enforce.On(ctx, r.Target.Bulk, theirs))
	}
	return err
}

// checkBeforeDrop locks tables that are about to be dropped. It refuses one that has rows and no guard trigger, and one that
// somebody else publishes: that would leave its publication, or give the subscribers its rows a second time.
func (r *run) checkBeforeDrop(ctx context.Context, tx *pipeline.Tx, tables []string, theirs *schema.Layout) error {
	owned := pg.OIDArray(schema.OIDs(theirs.Parts())) // an ignored table may have kept its trigger, and is no copy
	for _, table := range tables {
		tx.Once("LOCK TABLE ONLY " + table)
		tx.Once("SELECT FROM ONLY "+table+` WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = $1::text::regclass AND tgname = $2 AND tgenabled = 'A' AND tgrelid = ANY ($3::text::oid[])) LIMIT 1`,
			pipeline.Text(table), pipeline.Text(enforce.GuardTrigger), pipeline.Text(owned)).Scan(func(pipeline.Row) error {
			return refusal.New(refusal.Refused, "table %s is not on %s as it is on %s, and no guard trigger shows that its rows there are only a copy",
				refusal.Printable(table), r.Target.Name, r.Source.Name).
				Then("run the same migration on %s; or, to let moves recreate any table that is not ignored: bucketshift enforce on", r.Target.Name)
		})
		tx.Once(`SELECT quote_ident(pubname) FROM pg_publication p, pg_class c WHERE c.oid = $1::text::regclass AND `+subscribers.Publishes, pipeline.Text(table)).
			Scan(func(row pipeline.Row) error {
				return refusal.New(refusal.Refused, "table %s is not on %s as it is on %s, and recreating it would break publication %s",
					refusal.Printable(table), r.Target.Name, r.Source.Name, refusal.Printable(string(row[0]))).
					Then("run the same migration on %s, and on that publication's subscribers", r.Target.Name)
			})
	}
	return tx.Flush(ctx)
}

func unforced(m catalog.Move) bool { return !forced(m) }
