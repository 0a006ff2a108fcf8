package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/subscribers"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/pg/platform"
	"github.com/bucketshift/bucketshift/internal/prepare/enforce"
	"github.com/bucketshift/bucketshift/internal/prepare/readiness"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// checker gathers findings.
type checker struct {
	cluster  *cluster.Cluster
	buckets  []string // of a move
	mu       sync.Mutex
	reported Report
	failure  error // of a check itself
}

// side is a shard that could be reached.
type side struct {
	*cluster.Shard
	server
	layout         *schema.Layout
	unclassified   []*schema.Table // have rows and no rule
	downstream     subscribers.Downstream
	state          *readiness.State // nil until it is read
	constraints    constraints      // nil until they are asked for
	interleavedFor int64            // of a target: the N that remedies give to init --interleave-sequences
	guards         fence.Guards     // of a target
	// batch gathers the checks' questions, so that they share one round trip. Each check judges its answer when send brings it.
	batch pgx.Batch
	// withState gathers the questions that are asked again before a cutover. They travel with those of readState.
	withState pipeline.Pipeline
}

func (s *side) send(ctx context.Context) error {
	batch := s.batch
	s.batch = pgx.Batch{}
	return s.DB.SendBatch(ctx, &batch).Close()
}

// add makes a finding of each cause that is not nil.
func (c *checker) add(level Level, shard string, causes ...*refusal.Refusal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cause := range causes {
		if cause != nil {
			c.reported.Add(NewFinding(level, shard, cause))
		}
	}
}

// refuse records why one bucket cannot move. The other buckets of its group still may.
func (c *checker) refuse(r Request, bucket string, cause *refusal.Refusal) {
	if len(r.Buckets) == 1 {
		c.add(Error, r.Target, cause)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reported.Refused == nil {
		c.reported.Refused = map[string]*refusal.Refusal{}
	}
	c.reported.Refused[bucket] = cause
}

func found(format string, args ...any) *refusal.Refusal {
	return refusal.New(refusal.Refused, format, args...)
}

// run makes a refusal a finding. Any other error fails the check as a whole.
func (c *checker) run(shard string, err error) {
	err = pg.Unreachable(shard, err)
	if refusal.Is(err) {
		c.add(Error, shard, refusal.From(err))
	} else if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.failure = errors.Join(c.failure, fmt.Errorf("checking %s: %w", shard, err))
	}
}

// onEach runs a check on several shards at once. A side may be nil.
func (c *checker) onEach(sides []*side, check func(*side) error) {
	var group sync.WaitGroup
	for _, s := range sides {
		if s != nil {
			group.Go(func() { c.run(s.Name, check(s)) })
		}
	}
	group.Wait()
}

func (c *checker) open(ctx context.Context, names ...string) []*side {
	sides := make([]*side, len(names))
	var group sync.WaitGroup
	for i, name := range names {
		group.Go(func() {
			s, err := c.read(ctx, name)
			if err == nil {
				sides[i] = s
			}
			c.run(name, err)
		})
	}
	group.Wait()
	return sides
}

func (c *checker) read(ctx context.Context, name string) (s *side, err error) {
	s = &side{}
	if s.Shard, err = c.cluster.Shard(ctx, name); err != nil {
		return nil, err
	}
	s.askServer()
	if !c.cluster.Space.WholeTables() { // otherwise most triggers are other buckets'
		pg.Each(s.batch.Queue(enforce.InstalledSQL, nil), func(triggers enforce.Installed) { s.triggers = triggers })
	}
	if err := s.send(ctx); err != nil {
		return nil, err
	}
	if s.Recovering { // it answers to its primary's name
		return nil, found("%s is a standby", name).Then("give the URL of its primary in %s", c.cluster.Config.Path)
	}
	if err := platform.Supported(name, s.settings.Int("server_version_num")); err != nil {
		return nil, err
	}
	if s.layout, err = c.cluster.Layout(ctx, s.Shard, c.buckets...); err != nil || !s.layout.WholeTables() {
		return s, err
	}
	s.layout.AssumeCreated()
	s.triggers, err = enforce.Read(ctx, s.DB, s.layout)
	return s, err
}

func (c *checker) report() (Report, error) {
	findings := mergeCauses(c.reported.Findings)
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Or(a.Level.Compare(b.Level), strings.Compare(a.Shard, b.Shard)) })
	return Report{Findings: findings, Refused: c.reported.Refused}, c.failure
}

func (c *checker) failed() bool {
	return c.failure != nil || slices.ContainsFunc(c.reported.Findings, func(f Finding) bool { return f.Level == Error })
}
