package pgtest

import (
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Finding is one finding of "check --json".
type Finding struct{ Level, Shard, Problem, Remedy string }

// Check runs "check --json", and requires the exit status that its findings call for.
func (c *Cluster) Check(args ...string) []Finding {
	c.t.Helper()
	var report struct{ Findings []Finding }
	result := c.Run(append([]string{"check", "--json"}, args...)...)
	result.JSON(&report)
	if slices.ContainsFunc(report.Findings, func(f Finding) bool { return f.Level == "error" }) {
		result.Expect(refusal.Refused)
	} else {
		result.Expect(refusal.Done)
	}
	return report.Findings
}

// Remedy requires that check finds the problem on the shard, or with "" on any. It returns the remedy.
func (c *Cluster) Remedy(shard, problem string, args ...string) string {
	c.t.Helper()
	findings := c.Check(args...)
	for _, f := range findings {
		if (shard == "" || f.Shard == shard) && strings.Contains(f.Problem, problem) {
			return f.Remedy
		}
	}
	c.t.Fatalf("want %q on shard %q among %+v", problem, shard, findings)
	return ""
}
