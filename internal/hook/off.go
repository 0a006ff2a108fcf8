//go:build !testhooks

package hook

// At does nothing in the shipped program.
func At(Step) {}

// Broken is never true in the shipped program.
func Broken(Fault) bool { return false }
