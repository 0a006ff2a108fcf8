package replica

import (
	"cmp"
	"context"
	"slices"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/engine/attempt"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/survey"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// unclassified is what the replica knows of rows that no rule covers, and that a cutover would leave behind. Finding such rows can
// take a reading of whole tables, so that is done outside the pause. A pause only makes sure that nothing suggests new ones.
type unclassified struct {
	// typesRead says that the polymorphic tables have been read since the stream began, and had no row of an unlisted type.
	typesRead bool
	// typeSeen says that the stream has shown such a row since.
	typeSeen bool
	// tableSeen says that a table without a rule may have rows.
	tableSeen bool
	known     []uint32        // the tables that had pages and no rule when they were last looked into
	emptied   []*schema.Table // those of them that had no rows, and can get some without growing
}

func (u *unclassified) suspected() bool { return u.typeSeen || u.tableSeen }

// ask queues the question whether a table without a rule has got rows.
func (u *unclassified) ask(p *pipeline.Pipeline, layout *schema.Layout) {
	layout.AskUnclassified(p, func(oid uint32) { u.tableSeen = u.tableSeen || !slices.Contains(u.known, oid) })
	for _, t := range u.emptied {
		p.Once("SELECT FROM " + t.From() + " LIMIT 1").Each(func(pipeline.Row) { u.tableSeen = true })
	}
}

// note looks for a row of an unlisted type. The stream brings every bucket's changes of a table that follows.
func (u *unclassified) note(batch *change.Batch) {
	typed := map[*schema.Table]bool{}
	for i := range batch.Changes {
		c := &batch.Changes[i]
		if _, known := typed[c.Table]; !known {
			typed[c.Table] = c.Table.TypeColumns() != nil
		}
		switch {
		case !typed[c.Table] || c.Op == change.Delete:
		case c.Row == nil: // too large to keep; or in a keyless table, a deleted one
			u.typesRead = u.typesRead && c.Table.Keyless()
		default:
			sent := true
			unlisted := c.Table.IsUnlisted(func(column *schema.Column) *string {
				value := &c.Row[slices.Index(c.Table.Stored, column)]
				if sent = sent && value.Kind != change.Unchanged; value.Kind == change.Null {
					return nil
				}
				return &value.Text
			})
			u.typeSeen = u.typeSeen || unlisted && sent
		}
	}
}

// FindUnclassified reads what is in doubt, and returns why a cutover would leave rows behind, or nil.
func (r *Replica) FindUnclassified(ctx context.Context) (cause *refusal.Refusal, err error) {
	var before unclassified
	var current *survey.Survey
	// The doubts are cleared first, so that whatever the stream shows during the reading counts.
	err = r.look(ctx, func() {
		before, current = r.unclassified, r.survey
		r.unclassified.typesRead, r.unclassified.typeSeen, r.unclassified.tableSeen = true, false, false
	})
	if err != nil {
		return nil, err
	}
	source, after := &cluster.Shard{Server: r.cfg.Source.Server, DB: r.cfg.Source.Bulk}, before
	var causes []*refusal.Refusal
	if before.typeSeen || !before.typesRead {
		if causes, err = preflight.UnlistedTypes(ctx, source, current.Layout); err != nil {
			return nil, err
		}
	}
	if before.tableSeen {
		if after.known, after.emptied, cause, err = readUnclassified(ctx, source, current); err != nil {
			return nil, err
		}
	}
	err = r.look(ctx, func() {
		u := &r.unclassified
		u.known, u.emptied, u.typeSeen, u.tableSeen = after.known, after.emptied, u.typeSeen || causes != nil, cause != nil
	})
	return cmp.Or(append(causes, cause)...), err
}

// readUnclassified reads the definitions anew, since a table that nothing ties to a bucket can be made without a new survey.
func readUnclassified(ctx context.Context, source *cluster.Shard, s *survey.Survey) (known []uint32, emptied []*schema.Table, cause *refusal.Refusal, err error) {
	var p pipeline.Pipeline
	s.Layout.AskUnclassified(&p, func(oid uint32) { known = append(known, oid) })
	if err := p.To(ctx, source.DB); err != nil {
		return nil, nil, nil, err
	}
	layout, err := schema.Discover(ctx, source.DB, s.Rules.Tables, s.Layout.Buckets()...)
	if err != nil {
		return nil, nil, nil, err
	}
	cause, empty, err := preflight.Unclassified(ctx, source, layout)
	return known, slices.DeleteFunc(empty, func(t *schema.Table) bool {
		return !slices.ContainsFunc(schema.LeafOIDs(t), func(oid uint32) bool { return slices.Contains(known, oid) })
	}), cause, err
}

// RereadRules ends the attempt if the file has other rules by now, and has the next one use them.
func (r *Replica) RereadRules(ctx context.Context) error {
	return r.do(ctx, func() error {
		rules, changed := r.survey.Rules.Reread(r.cfg.Config.Path)
		if !changed {
			return nil
		}
		r.cfg.Memory.Rules = rules
		return attempt.ErrRestart
	})
}
