package pgtest

import "github.com/bucketshift/bucketshift/internal/hook"

// Reached is Await without the wait.
func (p *Process) Reached(step hook.Step) bool { return p.gate.reached(step) }
