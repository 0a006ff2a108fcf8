package rebalance

import (
	"context"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/pg"
)

// Action is what [auto] has done.
type Action string

// The actions. After Halt it does nothing until Proceed, or until the run that has failed is done after all.
const (
	SplitBucket  Action = "split"
	MergeBuckets Action = "merge"
	StartRun     Action = "rebalance"
	Halt         Action = "stop"
	Proceed      Action = "resume"
)

// Decision is one entry of the record that [auto] keeps.
type Decision struct {
	At     time.Time `json:"at"`
	Action Action    `json:"action"`
	What   string    `json:"what"`
	Reason string    `json:"reason"`
	Run    *int64    `json:"run"`
}

// AutoStatus is how [auto] stands.
type AutoStatus struct {
	On        bool       `json:"on"`      // in this process's configuration
	Stopped   *string    `json:"stopped"` // why
	Decisions []Decision `json:"decisions"`
}

const keptDecisions = 10_000

// ReadAuto returns the status, with the n latest decisions, oldest first.
func ReadAuto(ctx context.Context, c *cluster.Cluster, n int) (status AutoStatus, err error) {
	status.On = c.Config.Auto != nil
	status.Decisions, err = pg.Rows[Decision](ctx, c.Catalog.DB, `
		SELECT at, action, what, reason, run_id FROM (SELECT * FROM bucketshift.decision ORDER BY id DESC LIMIT $1) d ORDER BY id`, n)
	if err != nil || len(status.Decisions) == 0 {
		return status, c.Catalog.Explain(err)
	}
	last := status.Decisions[len(status.Decisions)-1]
	var run *Run
	if last.Action == Halt && last.Run != nil {
		run, err = readRun(ctx, c, *last.Run)
	}
	if last.Action == Halt && (run == nil || run.State != Done) {
		status.Stopped = &last.Reason
	}
	return status, err
}

func record(ctx context.Context, c *cluster.Cluster, d Decision) error {
	_, err := c.Catalog.DB.Exec(ctx, `
		WITH added AS (INSERT INTO bucketshift.decision (action, what, reason, run_id) VALUES ($1, $2, $3, $4) RETURNING id)
		DELETE FROM bucketshift.decision WHERE id <= (TABLE added) - $5`, d.Action, d.What, d.Reason, d.Run, keptDecisions)
	return c.Catalog.Explain(err)
}

// ResumeAuto lets [auto] go on, if it has stopped.
func ResumeAuto(ctx context.Context, c *cluster.Cluster) error {
	status, err := ReadAuto(ctx, c, 1)
	if err != nil || status.Stopped == nil {
		return err
	}
	return record(ctx, c, Decision{Action: Proceed, What: "[auto]", Reason: "resumed on request"})
}
