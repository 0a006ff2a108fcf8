package mover

import (
	"cmp"
	"sync"

	"github.com/bucketshift/bucketshift/internal/catalog"
	"github.com/bucketshift/bucketshift/verify"
)

// waitKind ranks the causes of a wait. Status shows the first that applies.
type waitKind int

const (
	waitRetry waitKind = iota
	waitFence
	waitSource
	waitTarget
	waitVisible
	waitStep
	waitLag
	waitBlocked
	waitKinds
)

// meter gathers a driver's progress from its goroutines.
type meter struct {
	mu       sync.Mutex
	progress catalog.Progress
	waits    [waitKinds]string
	verifier *verify.Verifier
}

func newMeter(p catalog.Progress) *meter { return &meter{progress: p} }

func (m *meter) update(change func(p *catalog.Progress)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.progress)
}

// wait names the cause of a wait, or with "" ends it.
func (m *meter) wait(kind waitKind, reason string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waits[kind] = reason
}

// restart forgets what belonged to the last attempt.
func (m *meter) restart(verifier *verify.Verifier) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waits, m.verifier = [waitKinds]string{}, verifier
}

func (m *meter) read(paused bool, throttled string) catalog.Progress {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.progress
	if m.verifier != nil {
		p.DirtyKeys, p.RowsVerified = m.verifier.Dirty(), m.verifier.Rows()
	}
	reason := cmp.Or(cmp.Or(m.waits[:]...), throttled)
	if paused {
		reason = cmp.Or(m.waits[waitRetry], "resume: the move is paused")
	}
	if p.WaitingFor = nil; reason != "" {
		p.WaitingFor = &reason
	}
	return p
}

func sameProgress(a, b catalog.Progress) bool {
	if a.WaitingFor != nil && b.WaitingFor != nil && *a.WaitingFor == *b.WaitingFor {
		a.WaitingFor = b.WaitingFor
	}
	return a == b
}
