package verify

import (
	"fmt"
	"strings"
)

// Problem is how a key differs.
type Problem string

// The problems.
const (
	Missing   Problem = "missing"   // the target lacks the row
	Extra     Problem = "extra"     // only the target has it
	Different Problem = "different" // its values differ
	Dangling  Problem = "dangling"  // it refers to a row that the target lacks
	Duplicate Problem = "duplicate" // it breaks a deferrable constraint on the target
	Drifted   Problem = "drifted"   // it is a shared row that the bucket refers to, and its values differ
)

// Difference is one key that blocks the cutover.
type Difference struct {
	Table         string  `json:"table"`
	Key           string  `json:"key"`
	Problem       Problem `json:"problem"`
	SourceVersion *string `json:"source_version"`
	TargetVersion *string `json:"target_version"`
	Detail        string  `json:"detail,omitempty"`
}

// Repairable reports whether copying the row again mends it.
func (d Difference) Repairable() bool {
	return d.Problem == Missing || d.Problem == Extra || d.Problem == Different
}

func (d Difference) String() string {
	text := fmt.Sprintf("%s %s: %s", d.Table, d.Key, map[Problem]string{
		Missing: "missing on the target", Extra: "only on the target", Different: "differs", Drifted: "is shared, and differs on the target",
	}[d.Problem]+d.Detail)
	var versions []string
	if d.SourceVersion != nil {
		versions = append(versions, "version "+*d.SourceVersion+" on the source")
	}
	if d.TargetVersion != nil {
		versions = append(versions, "version "+*d.TargetVersion+" on the target")
	}
	if len(versions) > 0 {
		text += " (" + strings.Join(versions, ", ") + ")"
	}
	return text
}

// MaxListed bounds the keys in a report.
const MaxListed = 1000

// Report is the outcome of a comparison.
type Report struct {
	Rows        int64        `json:"rows_compared"`
	Repaired    int64        `json:"rows_repaired"`
	Differences []Difference `json:"differences"`
	Truncated   bool         `json:"truncated"` // more keys may differ than are listed
}
