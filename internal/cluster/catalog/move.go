// Package catalog stores routes, moves with their goals, and leases. The guards are the truth; it follows them.
package catalog

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Phase is how far a move has come.
type Phase string

// The phases.
const (
	Queued     Phase = "queued"
	Copying    Phase = "copying"
	CatchingUp Phase = "catching_up"
	Verifying  Phase = "verifying"
	Ready      Phase = "ready"
	Moved      Phase = "moved" // the old copy is kept
	Done       Phase = "done"
	Cancelled  Phase = "cancelled"
)

// Goal is where a move's driver must take it.
type Goal string

// The goals. Cancel cannot be taken back.
const (
	Hold    Goal = "hold"
	Cutover Goal = "cutover"
	Cancel  Goal = "cancel"
)

// Options are the choices that came with a move's goals. They are stored, so their JSON is a format.
type Options struct {
	AllowUnguarded   bool `json:"allow_unguarded,omitempty"`
	AllowSharedDrift bool `json:"allow_shared_drift,omitempty"`
	Force            bool `json:"force,omitempty"`
	Reversible       bool `json:"reversible,omitempty"`
	ThrottleWriters  bool `json:"throttle_writers,omitempty"`
	// SpareWriters is an outright no to ThrottleWriters, which takes an earlier yes back.
	SpareWriters bool `json:"-"`
	// These three override the configuration.
	CopyWorkers int    `json:"copy_workers,omitempty"`
	MaxCopyRate *int64 `json:"max_copy_rate,omitempty"`
	MaxPauseMS  int64  `json:"max_pause_ms,omitempty"`
	// The cutover is given up this many milliseconds after the move is ready, or at Deadline.
	PatienceMS int64      `json:"patience_ms,omitempty"`
	Deadline   *time.Time `json:"deadline,omitempty"`
	// Run labels the moves of a rebalance.
	Run int64 `json:"run,omitempty"`
}

// Over returns the configuration as it applies to a move with these options.
func (o Options) Over(cfg *config.Config) config.Config {
	own := *cfg
	own.CopyWorkers, own.WorkersChosen = cmp.Or(o.CopyWorkers, cfg.CopyWorkers), o.CopyWorkers != 0 || cfg.WorkersChosen
	own.MaxCopyRate, own.MaxPause = *cmp.Or(o.MaxCopyRate, &cfg.MaxCopyRate), o.MaxPause(cfg.MaxPause)
	return own
}

// MaxPause is the move's own max_pause, or else the configured one.
func (o Options) MaxPause(configured time.Duration) time.Duration {
	if o.MaxPauseMS == 0 {
		return configured
	}
	return time.Duration(o.MaxPauseMS) * time.Millisecond
}

// MarshalJSON leaves out what is not set, so that options can be laid over older ones.
func (o Options) MarshalJSON() ([]byte, error) {
	type plain Options
	stored := struct {
		plain
		ThrottleWriters *bool `json:"throttle_writers,omitempty"`
	}{plain: plain(o)}
	if o.ThrottleWriters || o.SpareWriters {
		stored.ThrottleWriters = &o.ThrottleWriters
	}
	return json.Marshal(stored)
}

// Progress is what a driver reports as it works.
type Progress struct {
	RowsTotal        int64          `json:"rows_total"`
	RowsCopied       int64          `json:"rows_copied"`
	RowsCovered      int64          `json:"rows_covered"` // of RowsTotal, whether they were copied or found to be there
	BytesCopied      int64          `json:"bytes_copied"`
	RowsVerified     int64          `json:"rows_verified"`
	LagBytes         int64          `json:"lag_bytes"`
	LagSeconds       float64        `json:"lag_seconds"`
	RetainedWALBytes int64          `json:"retained_wal_bytes"`
	ChangesProduced  int64          `json:"changes_produced"`
	ChangesApplied   int64          `json:"changes_applied"`
	DirtyKeys        int            `json:"dirty_keys"`
	Mismatches       int            `json:"mismatches"`
	UnguardedWrites  int64          `json:"unguarded_writes"`
	WaitingFor       *string        `json:"waiting_for"`
	Remedy           string         `json:"remedy,omitempty"`    // for that wait
	Advice           refusal.Advice `json:"advice,omitempty"`    // that remedy in parts
	Option           refusal.Option `json:"option,omitempty"`    // that the remedy names
	Obstacle         string         `json:"obstacle,omitempty"`  // to the cutover, if the wait is for a person to remove that
	CopyKept         bool           `json:"copy_kept,omitempty"` // a cancel has left rows on the target, which may hold a write
	// StandbyTrouble says why bulk reads have gone back to the source's primary.
	StandbyTrouble string `json:"standby_trouble,omitempty"`
}

// Driver is the process that holds a move's lease.
type Driver struct {
	Process   string    `json:"process"`
	Heartbeat time.Time `json:"heartbeat"`
}

// Move is one bucket's way from one shard to another. Its JSON is what status prints.
type Move struct {
	ID int64 `json:"id"`
	// Group is the id of the moves that travel together, and the one that the shards know. A move that goes alone is a group too.
	Group     int64  `json:"group"`
	GroupSize int    `json:"group_size"`
	Bucket    string `json:"bucket"`
	Source    string `json:"source"`
	Target    string `json:"target"`
	Phase     Phase  `json:"phase"`
	Goal      Goal   `json:"goal"`
	Live      bool   `json:"live"` // work is left, if only to drop the slot
	Paused    bool   `json:"paused"`
	Rollback  bool   `json:"rollback"`
	// PauseMS runs from the request for the fence until the target owns the bucket.
	PauseMS *float64 `json:"pause_ms"`
	// Progress is the whole group's while the move is live.
	Progress
	Driver      *Driver        `json:"driver"`
	Error       *string        `json:"error"`
	ErrorOption refusal.Option `json:"error_option,omitempty"` // that the error's remedy names
	CreatedAt   time.Time      `json:"created_at"`
	CutoverAt   *time.Time     `json:"cutover_at"`
	EndedAt     *time.Time     `json:"ended_at,omitempty"`  // of its whole group
	Comparing   bool           `json:"comparing,omitempty"` // a verify that was asked for has yet to be answered
	History     []Event        `json:"history,omitempty"`

	Options   Options          `json:"-"`
	Request   int64            `json:"-"` // rises with each goal
	Failure   *refusal.Refusal `json:"-"` // the answer to the latest goal, if it was refused
	Stopped   bool             `json:"-"` // no driver takes it until a goal is set again
	Admitted  bool             `json:"-"`
	ExpiresAt *time.Time       `json:"-"` // a held move back is cancelled then
	Now       time.Time        `json:"-"` // the catalog's clock, by which all these times are kept
	// A verify is open while VerifyAsked is above VerifyAnswered.
	VerifyAsked, RepairAsked, VerifyAnswered int64 `json:"-"`
}

// Key is how the shards know a move, and a copy.
type Key struct {
	Group  int64
	Bucket string
}

func (k Key) key() Key  { return k }
func (m Move) key() Key { return Key{m.Group, m.Bucket} }

// Keys lists the keys of moves or copies.
func Keys[T interface{ key() Key }](items []T) []Key { return seq.Map(items, T.key) }

// columns has the keys as two arrays, for unnest.
func columns(keys []Key) (groups []int64, buckets []string) {
	return seq.Map(keys, func(k Key) int64 { return k.Group }), seq.Map(keys, func(k Key) string { return k.Bucket })
}

// CutOver reports whether the commit point is known to have passed.
func (m Move) CutOver() bool { return m.Phase == Moved || m.Phase == Done }

// Alone reports whether its group has never had another bucket.
func (m Move) Alone() bool { return m.GroupSize <= 1 }

// Buckets lists the moves' buckets.
func Buckets(moves []Move) []string { return seq.Map(moves, func(m Move) string { return m.Bucket }) }

// IDs lists the moves' ids.
func IDs(moves []Move) []int64 { return seq.Map(moves, func(m Move) int64 { return m.ID }) }

// Pick returns the moves that wanted accepts.
func Pick(moves []Move, wanted func(Move) bool) []Move {
	var places []int // a move is large, and a list of thousands would be copied each time that it grew
	for i, m := range moves {
		if wanted(m) {
			places = append(places, i)
		}
	}
	if places == nil {
		return nil
	}
	return seq.Map(places, func(place int) Move { return moves[place] })
}

// WayBack reports whether this is the move back that --reversible keeps open, and that nobody has asked to take.
func (m Move) WayBack() bool { return m.ExpiresAt != nil }

// HasLeftover reports whether the move has left rows for cleanup.
func (m Move) HasLeftover() bool { return m.Phase == Moved || m.Phase == Cancelled && m.CopyKept }

// AtRest reports whether no stream keeps the move's second copy current, because it was cut over or a cancel has kept that copy.
func (m Move) AtRest() bool { return m.CutOver() || m.HasLeftover() }

// Left names the shard on which an ended move may have left a copy: the source after a cutover, and otherwise the target.
func (m Move) Left() string {
	if m.CutOver() {
		return m.Source
	}
	return m.Target
}

// Event is one step in a move's history.
type Event struct {
	At   time.Time `json:"at"`
	Text string    `json:"text"`
}

// Route is a hint at a bucket's owner.
type Route struct {
	Bucket string  `json:"bucket"`
	Shard  string  `json:"shard"`
	Epoch  int64   `json:"epoch"`
	State  string  `json:"state"`
	Target *string `json:"target"`
}
