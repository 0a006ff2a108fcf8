package pgtest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Status is what "status --json" promises. It is declared apart from the
// program's own types, so that renaming a field there fails the tests.
type Status struct {
	Routes []Route `json:"routes"`
	Moves  []Move  `json:"moves"`
}

// Route is one route of Status.
type Route struct {
	Bucket string `json:"bucket"`
	Shard  string `json:"shard"`
	Epoch  int64  `json:"epoch"`
	State  string `json:"state"`
}

// Move is one move of Status, and what "move --json" prints.
type Move struct {
	ID               int64   `json:"id"`
	Group            int64   `json:"group"`
	Live             bool    `json:"live"`
	Bucket           string  `json:"bucket"`
	Source           string  `json:"source"`
	Target           string  `json:"target"`
	Phase            string  `json:"phase"`
	PauseMS          float64 `json:"pause_ms"`
	RowsCopied       int64   `json:"rows_copied"`
	LagBytes         int64   `json:"lag_bytes"`
	RetainedWALBytes int64   `json:"retained_wal_bytes"`
	Driver           Text    `json:"driver"`
	WaitingFor       Text    `json:"waiting_for"`
	Error            Text    `json:"error"`
}

// WaitsFor reports whether the cause of the move's wait has each of the texts.
func (m Move) WaitsFor(texts ...string) bool {
	return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(string(m.WaitingFor), text) })
}

// Text is a JSON string, or any other value as its JSON. It is empty for null.
type Text string

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(t)) != nil {
		*t = Text(data)
	}
	return nil
}

// Route returns the bucket's route, or the zero Route.
func (s Status) Route(bucket string) Route {
	for _, route := range s.Routes {
		if route.Bucket == bucket {
			return route
		}
	}
	return Route{}
}

// Move returns the bucket's latest move, or the zero Move.
func (s Status) Move(bucket string) (latest Move) {
	for _, move := range s.Moves {
		if move.Bucket == bucket && move.ID > latest.ID {
			latest = move
		}
	}
	return latest
}

// Status runs "status --json".
func (c *Cluster) Status() (status Status) {
	c.t.Helper()
	c.Must("status", "--json").JSON(&status)
	return status
}

// AwaitMove waits until the bucket's latest move meets the condition.
func (c *Cluster) AwaitMove(bucket, what string, condition func(Move) bool) (move Move) {
	c.t.Helper()
	met := false
	defer func() {
		if !met {
			c.t.Logf("the move was %+v", move)
		}
	}()
	Eventually(c.t, what, func() bool {
		move = c.Status().Move(bucket)
		met = condition(move)
		return met
	})
	return move
}

// AwaitPhase waits until the bucket's latest move is in one of these phases.
func (c *Cluster) AwaitPhase(bucket string, phases ...string) Move {
	c.t.Helper()
	return c.AwaitMove(bucket, fmt.Sprintf("bucket %s to be %v", bucket, phases), func(m Move) bool { return slices.Contains(phases, m.Phase) })
}

// AwaitWayBack waits until a reversible move has been cut over, and its way back to this shard is ready.
func (c *Cluster) AwaitWayBack(bucket, to string) {
	c.t.Helper()
	c.AwaitMove(bucket, "the way back to be ready", func(m Move) bool { return m.Target == to && m.Phase == "ready" })
}

// AwaitWaitingFor waits until status gives a cause of the move's wait that has each of the texts.
func (c *Cluster) AwaitWaitingFor(bucket string, texts ...string) Move {
	c.t.Helper()
	return c.AwaitMove(bucket, fmt.Sprintf("status to show a wait for %q", texts), func(m Move) bool { return m.WaitsFor(texts...) })
}
