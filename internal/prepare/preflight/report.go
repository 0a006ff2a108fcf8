package preflight

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Level is how much a finding matters.
type Level string

// The levels.
const (
	Error   Level = "error"
	Warning Level = "warning"
	Info    Level = "info"
)

// Compare puts the graver level first.
func (l Level) Compare(other Level) int {
	rank := []Level{Error, Warning, Info}
	return slices.Index(rank, l) - slices.Index(rank, other)
}

// Finding is one thing that check has to say.
type Finding struct {
	Level   Level          `json:"level"`
	Shard   string         `json:"shard"`
	Problem string         `json:"problem"`
	Remedy  string         `json:"remedy,omitempty"`
	Option  refusal.Option `json:"option,omitempty"` // that the remedy names

	status  refusal.Status
	cause   refusal.Cause
	advice  refusal.Advice
	wayBack bool
}

// NewFinding makes a finding of a refusal.
func NewFinding(level Level, shard string, r *refusal.Refusal) Finding {
	return Finding{
		Level: level, Shard: shard, Problem: r.Problem, Remedy: r.Remedy, Option: r.Option,
		status: r.Status, cause: cmp.Or(r.Cause, refusal.Cause{Kind: r.Problem}), advice: r.Advice,
	}
}

// Advice is the remedy in parts, if it names a command or an option.
func (f Finding) Advice() refusal.Advice { return f.advice }

// OfWayBack reports whether the finding is about the rollback, and not about the move.
func (f Finding) OfWayBack() bool { return f.wayBack }

// Report is every finding, errors first.
type Report struct {
	Findings []Finding `json:"findings"`
	// Refused is the buckets of a group that cannot go with the others.
	Refused map[string]*refusal.Refusal `json:"-"`
}

// Add appends a finding unless the report says the same already, and reports whether it did.
func (r *Report) Add(f Finding) bool {
	known := slices.ContainsFunc(r.Findings, func(other Finding) bool {
		return other.Level == f.Level && other.Shard == f.Shard && other.Problem == f.Problem && other.Remedy == f.Remedy
	})
	if !known {
		r.Findings = append(r.Findings, f)
	}
	return !known
}

// Err refuses with every error in the report, or returns nil.
func (r Report) Err() error {
	failed := slices.DeleteFunc(r.AcrossShards(), func(f Finding) bool { return f.Level != Error })
	if len(failed) == 0 {
		return nil
	}
	last := failed[len(failed)-1]
	var text strings.Builder
	option := last.Option
	for _, f := range failed[:len(failed)-1] {
		fmt.Fprintf(&text, "%s: %s\n  remedy: %s\n", f.Shard, f.Problem, f.Remedy)
		option = cmp.Or(option, f.Option)
	}
	return &refusal.Refusal{Status: failed[0].status, Problem: text.String() + last.Shard + ": " + last.Problem, Remedy: last.Remedy, Option: option, Advice: last.advice}
}

// AcrossShards makes one finding of those that have the same problem, for people. Its Shard then lists them. Where
// their remedies differ, it has each under the name of its shards.
func (r Report) AcrossShards() []Finding {
	shards := func(findings []Finding) string {
		return strings.Join(seq.Map(findings, func(f Finding) string { return f.Shard }), ", ")
	}
	return seq.Map(seq.Group(r.Findings, func(f Finding) any { return [...]any{f.Level, f.Problem} }), func(alike []Finding) Finding {
		f := alike[0]
		f.Shard = shards(alike)
		f.joinRemedies(alike, func(same []Finding) string { return "-- on " + shards(same) + "\n" })
		return f
	})
}

// mergeCauses makes one finding of those on a shard that differ only in their subject, with all their remedies.
func mergeCauses(findings []Finding) []Finding {
	key := func(f Finding) any { return [...]any{f.Level, f.Shard, f.cause.Kind, f.wayBack} }
	return seq.Map(seq.Group(findings, key), func(alike []Finding) Finding {
		f := alike[0]
		var subjects []string
		for _, other := range alike {
			subjects = seq.AppendNew(subjects, other.cause.Subject)
		}
		if len(subjects) > 1 {
			f.Problem += "; the same goes for " + few(subjects[1:])
		}
		f.joinRemedies(alike, func([]Finding) string { return "" })
		return f
	})
}

// joinRemedies gives f the remedies of several findings, if they differ. Each stands under a heading for the findings that have it.
func (f *Finding) joinRemedies(findings []Finding, heading func([]Finding) string) {
	groups := seq.Group(findings, func(f Finding) string { return f.Remedy })
	if len(groups) == 1 {
		return
	}
	var joined refusal.Advice
	lineBreak := ""
	for _, same := range groups {
		remedy := refusal.Refusal{Remedy: same[0].Remedy, Advice: same[0].advice}
		joined = append(joined, refusal.Advise("%s%s%s", lineBreak, heading(same), remedy.Advised())...)
		lineBreak = "\n"
	}
	f.Remedy, f.advice = joined.String(), joined.IfControls()
}

// few lists names, up to a number that can be read.
func few(names []string) string {
	const most = 12
	if more := len(names) - most; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), more)
	}
	return strings.Join(names, ", ")
}
