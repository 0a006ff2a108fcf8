// Package refusal is an error that carries its remedy and its exit status.
package refusal

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// Status is an exit status of the command.
type Status int

// The exit statuses.
const (
	Done        Status = 0
	Failed      Status = 1
	Usage       Status = 2 // bad usage or configuration
	Refused     Status = 3 // refused or given up; the owner is unchanged
	Differ      Status = 4 // the copies differ
	Unfinished  Status = 5 // cut over but not finished
	Interrupted Status = 130
)

// Refusal says what is wrong, where, and what to do next.
type Refusal struct {
	Status  Status `json:"status"`
	Problem string `json:"problem"`
	Remedy  string `json:"remedy,omitempty"`
	// Advice is the remedy in parts, if it names a command or a flag that the page has a control for.
	Advice Advice `json:"advice,omitempty"`
	// Option is the one that the remedy names, so that the page can offer it.
	Option Option `json:"option,omitempty"`
	// Statement is the SQL of a remedy that is one statement and needs no decision, so that discover can propose it.
	Statement string `json:"-"`
	// Cause lets code group similar refusals without parsing their text.
	Cause Cause `json:"-"`
}

// Option is a choice that a user can add to a command, by the name of its field in a request. The flag has hyphens instead.
type Option string

// The options that remedies name.
const (
	Force            Option = "force"
	AllowUnguarded   Option = "allow_unguarded"
	AllowSharedDrift Option = "allow_shared_drift"
	MaxCopyRate      Option = "max_copy_rate"
	ThrottleWriters  Option = "throttle_writers"
	MaxPause         Option = "max_pause"
	Timeout          Option = "timeout"
	Now              Option = "now"
	Send             Option = "send"
)

// Cause has the same Kind in refusals that differ only in the table or sequence that they are about.
type Cause struct {
	Kind    string
	Subject string // the problem's text up to and including that name, or ""
}

// Subject is a table or sequence that a refusal is about. New takes the first such argument.
type Subject interface{ Subject() string }

// New starts a refusal. Finish it with Then.
func New(status Status, format string, args ...any) *Refusal {
	r := &Refusal{Status: status, Problem: fmt.Sprintf(format, args...)}
	for i, arg := range args {
		if subject, ok := arg.(Subject); ok {
			lead, _, _ := strings.Cut(r.Problem, subject.Subject())
			r.Cause.Subject, args = lead+subject.Subject(), args[i+1:]
			break
		}
	}
	r.Cause.Kind = format + fmt.Sprintln(args...)
	return r
}

// Then sets the remedy. Arguments that are a Part or an Advice become its Advice.
func (r *Refusal) Then(format string, args ...any) *Refusal {
	r.Remedy = fmt.Sprintf(format, args...)
	r.Advice = Advise(format, args...).IfControls()
	return r
}

// Offering sets the Option.
func (r *Refusal) Offering(option Option) *Refusal {
	r.Option = option
	return r
}

// FixedBy sets the Statement.
func (r *Refusal) FixedBy(statement string) *Refusal {
	r.Statement = statement
	return r
}

func (r *Refusal) Error() string {
	if r.Remedy == "" {
		return r.Problem
	}
	return r.Problem + "\n  remedy: " + r.Remedy
}

// Is reports whether err is, or wraps, a refusal.
func Is(err error) bool {
	_, ok := errors.AsType[*Refusal](err)
	return ok
}

// From returns the refusal in err, or makes one of any other error.
func From(err error) *Refusal {
	if r, ok := errors.AsType[*Refusal](err); ok {
		return r
	}
	if errors.Is(err, context.Canceled) {
		return New(Interrupted, "interrupted")
	}
	return New(Failed, "%v", err)
}
