package preflight

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/pg"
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

	status refusal.Status
	cause  refusal.Cause
	advice [3]refusal.Part // the first parts of the remedy; an array, so that findings can be compared
}

// Report is every finding, errors first.
type Report struct {
	Findings []Finding `json:"findings"`
	// Refused is the buckets of a group that cannot go with the others.
	Refused map[string]*refusal.Refusal `json:"-"`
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
	return &refusal.Refusal{Status: failed[0].status, Problem: text.String() + last.Shard + ": " + last.Problem, Remedy: last.Remedy, Option: option, Advice: last.Advice()}
}

// Advice is the remedy in parts, if it names a command or an option.
func (f Finding) Advice() refusal.Advice {
	return refusal.Advise(f.Remedy, append(f.advice[:], refusal.Flag(f.Option))...)
}

// AcrossShards makes one finding of those that have the same problem, for people. Its Shard then lists them. Where
// their remedies differ, it has each under the name of its shards.
func (r Report) AcrossShards() (merged []Finding) {
	var alike [][]Finding
	for _, f := range r.Findings {
		i := slices.IndexFunc(merged, func(m Finding) bool { return m.Level == f.Level && m.Problem == f.Problem })
		if i < 0 {
			merged, alike = append(merged, f), append(alike, []Finding{f})
			continue
		}
		merged[i].Shard += ", " + f.Shard
		if j := slices.IndexFunc(alike[i], func(m Finding) bool { return m.Remedy == f.Remedy }); j >= 0 {
			alike[i][j].Shard += ", " + f.Shard
		} else {
			alike[i] = append(alike[i], f)
		}
	}
	for i, each := range alike {
		if len(each) > 1 {
			merged[i].Remedy = pg.List(each, "\n", func(_ int, f Finding) string { return "-- on " + f.Shard + "\n" + f.Remedy })
		}
	}
	return merged
}

// The kind of a cause begins with this if it stands against the rollback, and not against the move.
const backKind = "back "

// OfWayBack reports whether the finding is about the rollback.
func (f Finding) OfWayBack() bool { return strings.HasPrefix(f.cause.Kind, backKind) }

// mergeCauses makes one finding of those on a shard that differ only in their subject, with all their remedies.
func mergeCauses(findings []Finding) []Finding {
	key := func(f Finding) Finding {
		return Finding{Level: f.Level, Shard: f.Shard, cause: refusal.Cause{Kind: f.cause.Kind}}
	}
	var first []Finding
	subjects, remedies := map[Finding][]string{}, map[Finding][]string{}
	for _, f := range findings {
		if remedies[key(f)] == nil {
			first = append(first, f)
		}
		subjects[key(f)], remedies[key(f)] = seq.AppendNew(subjects[key(f)], f.cause.Subject), seq.AppendNew(remedies[key(f)], f.Remedy)
	}
	merged := make([]Finding, len(first))
	for i, f := range first {
		if others := subjects[key(f)][1:]; len(others) > 0 {
			f.Problem += "; the same goes for " + few(others)
		}
		f.Remedy = strings.Join(remedies[key(f)], "\n")
		merged[i] = f
	}
	return merged
}

// few lists names, up to a number that can be read.
func few(names []string) string {
	const most = 12
	if more := len(names) - most; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), more)
	}
	return strings.Join(names, ", ")
}
