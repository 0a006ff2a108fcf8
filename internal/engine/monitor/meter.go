// Package monitor gathers what a driver's goroutines know of a move's progress and of what it waits for. It asks no server.
package monitor

import (
	"sync"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Progress is what status shows of a move.
type Progress = catalog.Progress

// Kind ranks the causes of a wait. Status shows the first that applies.
type Kind int

// The kinds.
const (
	ForRetry Kind = iota
	ForHome
	ForOtherMove
	ForStandby
	ForFence
	OnSource // a lock or a synchronous standby holds one of our statements up
	OnTarget
	ForVisibility
	ForStep
	ForTable
	ForLag
	ForRepair
	kinds
)

// wait has no reason while nothing is waited for.
type wait struct {
	reason   string // in words that follow "waiting for"
	remedy   Remedy
	obstacle string // to the cutover, if that is the reason
}

// firstWait returns the first that has a reason, or the zero value.
func firstWait(waits ...wait) wait {
	return seq.Find(waits, func(w wait) bool { return w.reason != "" })
}

// A stall is over when nothing has been waited for this long. Each try at something clears its wait for a moment.
const stallEnds = 2 * time.Second

// Meter is safe for concurrent use.
type Meter struct {
	mu       sync.Mutex
	progress Progress
	waits    [kinds]wait

	stalledSince, lastWait time.Time
	best                   Progress // since the stall began
}

// Update changes the figures.
func (m *Meter) Update(change func(p *Progress)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.progress)
}

// Wait names the cause of a wait. An empty reason ends it.
func (m *Meter) Wait(kind Kind, reason string, remedy Remedy) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waits[kind] = wait{reason: reason, remedy: remedy}
}

// Block begins the wait ForRepair: an obstacle would refuse the cutover, until a person removes it.
func (m *Meter) Block(obstacle string, remedy Remedy) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waits[ForRepair] = wait{"a remedy: " + obstacle, remedy, obstacle}
}

// EndWait ends one.
func (m *Meter) EndWait(kind Kind) { m.Wait(kind, "", nil) }

// EndWaits forgets what the last attempt waited for.
func (m *Meter) EndWaits() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waits = [kinds]wait{}
}

// Blocker is the transaction that one of our statements was last seen waiting for, or "".
func (m *Meter) Blocker() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return firstWait(m.waits[OnSource], m.waits[OnTarget]).reason
}

// Advanced ends a stall, for work that no figure shows.
func (m *Meter) Advanced() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stalledSince = time.Time{}
}

// Stalled is how long the move has waited without advancing. It must be asked often.
func (m *Meter) Stalled() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, p := time.Now(), m.progress
	waiting := firstWait(m.waits[:]...).reason != ""
	if waiting {
		m.lastWait = now
	}
	gained := p.RowsCovered > m.best.RowsCovered || p.BytesCopied > m.best.BytesCopied || p.RowsVerified > m.best.RowsVerified ||
		p.LagBytes > 0 && p.LagBytes < m.best.LagBytes
	if gained || m.stalledSince.IsZero() || now.Sub(m.lastWait) > stallEnds {
		m.stalledSince, m.best = now, p
	}
	if !waiting {
		return 0
	}
	return now.Sub(m.stalledSince)
}

// Read returns the figures, with the first cause of a wait.
func (m *Meter) Read(paused bool, slowed pace.Reason) Progress {
	m.mu.Lock()
	defer m.mu.Unlock()
	p, remedy := m.progress, awaitRecovery
	if slowed.ByRate {
		remedy = raiseCopyRate
	}
	first := firstWait(firstWait(m.waits[:]...), wait{reason: slowed.Text, remedy: remedy})
	if paused {
		first = firstWait(m.waits[ForRetry], wait{reason: "resume: the move is paused", remedy: resumeMove})
	}
	p.WaitingFor, p.Remedy, p.Advice, p.Obstacle = nil, first.remedy.String(), first.remedy.IfControls(), first.obstacle
	// An option with a proposed value is offered only as a part of its command.
	p.Option = seq.Find(first.remedy, func(part refusal.Part) bool { return part.Option != "" && part.Value == "" }).Option
	if first.reason != "" {
		p.WaitingFor = &first.reason
	}
	return p
}
