package setup

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/prepare/enforce"
	"github.com/bucketshift/bucketshift/internal/prepare/readiness"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/schema/ddl"
)

// ownTables lists a shard's tables, without those that extensions have brought.
func (m *member) ownTables() []*schema.Table {
	return slices.DeleteFunc(m.layout.Tables(), func(t *schema.Table) bool { return t.InExtension })
}

// chooseModel returns the shard whose schema the others are to get, or nil. A shard that owns buckets goes before one
// that an earlier run may have left half made. owners has the buckets that are about to be registered.
func chooseModel(shards []*member, owners map[string]string) (model *member, err error) {
	for _, m := range slices.Backward(shards) {
		if len(m.layout.Moving)+len(m.present) > 0 && (model == nil || m.ownsAny(owners) || !model.ownsAny(owners)) {
			model = m
		}
	}
	for _, m := range shards {
		if model == nil || len(m.layout.Moving) > 0 || m.layout.WholeTables() {
			continue
		}
		for _, t := range m.ownTables() {
			if model.layout.Table(t.ID()) == nil {
				return nil, refusal.New(refusal.Refused, "%s has none of the moving tables, and has %s, which %s lacks", m.Name, t, model.Name).
					Then("check that its URL leads to the right database; then drop that table, or create the application's tables there yourself")
			}
		}
	}
	return model, nil
}

func (m *member) ownsAny(owners map[string]string) bool {
	return slices.Contains(slices.Collect(maps.Values(owners)), m.Name) || slices.ContainsFunc(slices.Collect(maps.Values(m.guards)), fence.Guard.Owns)
}

// forReadiness has no tenant's schema in its layout, since only its move may make that.
func forReadiness(ctx context.Context, c *cluster.Cluster, name string) (readiness.Shard, error) {
	shard, err := c.Shard(ctx, name)
	if err != nil {
		return readiness.Shard{}, err
	}
	layout, err := c.Layout(ctx, shard, c.Config.Tables.Listed()...)
	return readiness.Shard{Name: name, DB: shard.DB, Layout: layout, Cache: new(ddl.Cache)}, err
}

// copySchema gives every other shard what it lacks of the model. It refuses with the obstacles of all shards at once.
func copySchema(ctx context.Context, c *cluster.Cluster, shards []*member, model *member) error {
	from, err := forReadiness(ctx, c, model.Name)
	if err != nil {
		return err
	}
	state, err := readiness.Read(ctx, from, c.Config.Tables)
	if err != nil {
		return err
	}
	triggers, err := enforce.Read(ctx, from.DB, from.Layout)
	if err != nil {
		return err
	}
	var problems, remedies []string
	for _, m := range shards {
		if m == model {
			continue
		}
		copied, err := m.copyFrom(ctx, c, state, triggers.On)
		if err != nil {
			return fmt.Errorf("copying the schema to %s: %w", m.Name, err)
		}
		for i, obstacle := range copied.Obstacles {
			if i == 0 {
				remedies = append(remedies, "-- on "+m.Name+", as a superuser")
			}
			problems, remedies = append(problems, m.Name+": "+refusal.Printable(obstacle.Problem)), append(remedies, obstacle.Remedy)
		}
	}
	if problems != nil {
		return refusal.New(refusal.Refused, "the schema of %s cannot be copied yet:\n  %s", model.Name, strings.Join(problems, "\n  ")).
			Then("run this, and then init --copy-schema again:\n%s", strings.Join(remedies, "\n"))
	}
	return nil
}

func (m *member) copyFrom(ctx context.Context, c *cluster.Cluster, model *readiness.State, enforced bool) (copied readiness.Copied, err error) {
	to, err := forReadiness(ctx, c, m.Name)
	if err != nil {
		return copied, err
	}
	// A run that was stopped may have made the tables and not their triggers.
	mayEnforce := !m.ownsAny(nil)
	if copied, err = readiness.Copy(ctx, model, to, len(m.ownTables())+len(m.present) == 0); err != nil {
		return copied, err
	}
	if len(copied.Brought) > 0 || enforced && mayEnforce {
		if err := coverAll(ctx, &cluster.Shard{Server: m.Server, DB: to.DB}, c.Config.Tables, enforced && mayEnforce); err != nil {
			return copied, err
		}
	}
	m.logCopied(ctx, model.Name, copied, c.Config.Tables.OneBucket())
	m.layout, err = schema.Discover(ctx, m.conn, c.Config.Tables, m.layout.Buckets()...)
	return copied, err
}

func (m *member) logCopied(ctx context.Context, model string, copied readiness.Copied, movesViews bool) {
	log := zerolog.Ctx(ctx)
	if len(copied.Brought) > 0 && copied.Obstacles == nil {
		log.Info().Msgf("%s has the schema of %s now, without rows", m.Name, model)
	}
	var refresh []string
	for _, d := range copied.Brought {
		if d.FillsView() {
			refresh = append(refresh, d.Remedy)
		} else if d.Configures() {
			log.Info().Msgf("%s has %s now", m.Name, refusal.Printable(d.ID))
		}
	}
	if refresh != nil && !movesViews {
		log.Warn().Msgf("materialized views do not move, and show a bucket on %s only once they are filled again. There, after each cutover:\n%s",
			m.Name, refusal.PrintableLines(strings.Join(refresh, "\n")))
	}
	if len(copied.Left) > 0 && copied.Obstacles == nil {
		log.Warn().Msgf("%s still differs from %s, first in %s; bucketshift check prints the statements that correct it", m.Name, model, refusal.Printable(copied.Left[0].ID))
	}
}
