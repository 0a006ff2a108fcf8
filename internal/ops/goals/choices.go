package goals

import (
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Choices are what a user asks of a move, by flags or by the fields of a request. Nil leaves a thing as it is.
type Choices struct {
	PauseChoice
	CutoverChoices
	PaceChoices
	Force      bool `json:"force,omitempty"`
	Reversible bool `json:"-"` // only a request for a new move takes it
}

// A request that takes only some of the choices embeds these parts.
type (
	// PauseChoice overrides max_pause.
	PauseChoice struct {
		MaxPause *config.Duration `json:"max_pause,omitempty"`
	}
	// CutoverChoices say how long a cutover is tried, and what it may overrule.
	CutoverChoices struct {
		Timeout          *config.Duration `json:"timeout,omitempty"`
		AllowUnguarded   bool             `json:"allow_unguarded,omitempty"`
		AllowSharedDrift bool             `json:"allow_shared_drift,omitempty"`
	}
	// PaceChoices say how fast a move may go.
	PaceChoices struct {
		CopyWorkers     *int          `json:"copy_workers,omitempty"`
		MaxCopyRate     *config.Bytes `json:"max_copy_rate,omitempty"`
		ThrottleWriters *bool         `json:"throttle_writers,omitempty"`
	}
)

// Options checks the choices. spell turns a field's name, such as copy_workers, into what the user wrote.
func (c Choices) Options(spell func(field string) string) (catalog.Options, error) {
	options := catalog.Options{
		AllowUnguarded: c.AllowUnguarded, AllowSharedDrift: c.AllowSharedDrift, Force: c.Force, Reversible: c.Reversible,
		MaxCopyRate: (*int64)(c.MaxCopyRate),
	}
	if timeout := (*time.Duration)(c.Timeout); timeout != nil {
		options.PatienceMS = timeout.Milliseconds()
		if options.PatienceMS < 1 {
			return options, refusal.New(refusal.Usage, "%s is %s", spell("timeout"), *timeout).Then("give a time such as 30s")
		}
	}
	if pause := (*time.Duration)(c.MaxPause); pause != nil {
		options.MaxPauseMS = pause.Milliseconds()
		if *pause < config.ShortestPause || *pause > config.LongestPause {
			return options, refusal.New(refusal.Usage, "%s is %s", spell("max_pause"), *pause).Then("give a time from 1ms to 1m")
		}
	}
	if c.CopyWorkers != nil {
		options.CopyWorkers = *c.CopyWorkers
		if options.CopyWorkers < 1 || options.CopyWorkers > config.MaxCopyWorkers {
			return options, refusal.New(refusal.Usage, "%s is %d", spell("copy_workers"), options.CopyWorkers).Then("give a number from 1 to %d", config.MaxCopyWorkers)
		}
	}
	if c.ThrottleWriters != nil {
		options.ThrottleWriters, options.SpareWriters = *c.ThrottleWriters, !*c.ThrottleWriters
	}
	return options, nil
}
