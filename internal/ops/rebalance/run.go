package rebalance

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// State is how a run stands.
type State string

// The states of a run.
const (
	Running    State = "running"
	Paused     State = "paused"
	Stopped    State = "stopped" // by a failure; moves under way finish, and no other begins until Resume
	Cancelling State = "cancelling"
	Done       State = "done"
	Cancelled  State = "cancelled"
)

// StepState is how one move of a run stands.
type StepState string

// The states of a step.
const (
	Pending StepState = "pending"
	Moving  StepState = "moving"
	Moved   StepState = "done"
	Skipped StepState = "skipped"
)

// Run is a plan that is being, or has been, carried out.
type Run struct {
	ID     int64   `json:"id"`
	State  State   `json:"state"`
	Live   bool    `json:"live"` // neither done nor cancelled
	Drain  *string `json:"drain"`
	Canary Canary  `json:"canary"`
	Progress
	Error     *string          `json:"error"`
	Failure   *refusal.Refusal `json:"failure,omitempty"` // the error in its parts
	CreatedAt time.Time        `json:"created_at"`
	EndedAt   *time.Time       `json:"ended_at"`
	Steps     []Step           `json:"steps"`

	options  catalog.Options
	underWay map[int64]int64 // the bytes of each group
	seen     *int64          // the sum of their versions when a tick last found nothing more to do
}

// Progress sums up a run's steps. A step under way counts with the part that its group has copied. It is stored, so its JSON is a format.
type Progress struct {
	MovesTotal   int64 `json:"moves_total"`
	MovesDone    int64 `json:"moves_done"`
	MovesSkipped int64 `json:"moves_skipped"`
	BytesTotal   int64 `json:"bytes_total"`
	BytesDone    int64 `json:"bytes_done"`
}

// Step is one move of a run.
type Step struct {
	N int `json:"n"`
	Move
	State   StepState      `json:"state"`
	MoveID  *int64         `json:"move_id"`
	Phase   *catalog.Phase `json:"phase"` // of that move
	PauseMS *float64       `json:"pause_ms"`
	Note    *string        `json:"note"` // why it was skipped
	Held    bool           `json:"-"`    // its move keeps a slot, and waits for a person
}

// Latest stands for the id of the latest run.
const Latest = 0

// Read returns a run with its steps, or nil.
func Read(ctx context.Context, c *cluster.Cluster, id int64) (*Run, error) {
	run, err := Summary(ctx, c, id)
	if err == nil && run != nil {
		run.Steps, err = readSteps(ctx, c, run.ID, "ORDER BY n")
	}
	return run, c.Catalog.Explain(err)
}

// Summary returns a run without its steps, or nil.
func Summary(ctx context.Context, c *cluster.Cluster, id int64) (*Run, error) {
	run, err := readRun(ctx, c, id)
	if err != nil || run == nil {
		return nil, err
	}
	groups, err := run.groups(ctx, c)
	for _, g := range groups {
		run.BytesDone += int64(float64(run.underWay[g.ID]) * min(1, float64(g.RowsCovered)/float64(max(1, g.RowsTotal))))
	}
	return run, err
}

// Brief returns the latest run with up to the given number of its steps that are not done, or nil.
func Brief(ctx context.Context, c *cluster.Cluster, steps int) (*Run, error) {
	run, err := Summary(ctx, c, Latest)
	if run != nil {
		run.Steps = []Step{}
	}
	for _, state := range []StepState{Moving, Skipped, Pending} {
		if err == nil && run != nil && len(run.Steps) < steps {
			var more []Step
			more, err = readSteps(ctx, c, run.ID, "WHERE state = $2 ORDER BY n LIMIT $3", string(state), steps-len(run.Steps))
			run.Steps = append(run.Steps, more...)
		}
	}
	return run, c.Catalog.Explain(err)
}

func (r *Run) groups(ctx context.Context, c *cluster.Cluster) ([]catalog.Group, error) {
	if len(r.underWay) == 0 {
		return nil, nil
	}
	return c.Catalog.Groups(ctx, slices.Collect(maps.Keys(r.underWay)))
}

// readRun reads a run's own row. It returns nil if there is none.
func readRun(ctx context.Context, c *cluster.Cluster, id int64) (*Run, error) {
	var r Run
	err := c.Catalog.DB.QueryRow(ctx, `
		SELECT id, state, ended_at IS NULL, drain, canary, options, failure, created_at, ended_at, sums, under_way, seen FROM bucketshift.run
		 WHERE $1::bigint IN (0, id) ORDER BY id DESC LIMIT 1`, id).
		Scan(&r.ID, &r.State, &r.Live, &r.Drain, &r.Canary, &r.options, &r.Failure, &r.CreatedAt, &r.EndedAt, &r.Progress, &r.underWay, &r.seen)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if r.Failure != nil {
		r.Error = new(r.Failure.Error())
	}
	return &r, err
}

// GroupsAmong picks the groups of the run's steps under way.
func (r *Run) GroupsAmong(groups []catalog.Group) []catalog.Group {
	return seq.Filter(groups, func(g catalog.Group) bool {
		_, ours := r.underWay[g.ID]
		return ours
	})
}

// Outcome says why a run is not done, or returns nil if it is.
func (r *Run) Outcome() error {
	switch {
	case r.State == Stopped:
		return r.Failure
	case r.State != Done:
		return refusal.New(refusal.Refused, "the rebalance is %s after %d of %s", r.State, r.MovesDone, english.Plural(int(r.MovesTotal), "move", ""))
	case r.MovesSkipped > 0:
		return refusal.New(refusal.Refused, "the rebalance has ended with %d of its %s skipped", r.MovesSkipped, english.Plural(int(r.MovesTotal), "move", "")).
			Then("bucketshift rebalance --status says why; plan again for what is left")
	}
	return nil
}
