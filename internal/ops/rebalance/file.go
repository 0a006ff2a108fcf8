package rebalance

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

const (
	maxFileBytes = 64 << 20
	// A move takes many times more memory than its line has bytes, so the size of the file alone is no bound.
	maxFileMoves = 500_000
	fileHeader   = `# A bucketshift plan. Run it with: bucketshift rebalance --plan FILE
# Each line is one move: BUCKET FROM TO. Add, change, reorder or delete lines. The smallest bucket always goes first.
# An interval that is only part of a bucket is split off first.
`
)

var (
	bareBucket = regexp.MustCompile(`^[\w.:/@+-]+$`)
	planLine   = regexp.MustCompile(`^("(?:[^"\\]|\\.)*"|[^\s"#]+)\s+([^\s"#]+)\s+([^\s"#]+)\s*(?:#.*)?$`)
)

// Save writes the moves as text for a person to edit. It replaces no file but another plan.
func (p *Plan) Save(path string) error {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		if _, err := ReadFile(path); err != nil {
			return refusal.New(refusal.Usage, "%s exists, and is not a plan", path).Then("name another file, or delete that one")
		}
	}
	if err := os.WriteFile(path, []byte(format(p.Moves)), 0o666); err != nil { //nolint:gosec // it holds no secret
		return refusal.New(refusal.Usage, "cannot save the plan: %v", err).Then("name a file that can be written")
	}
	return nil
}

func format(moves []Move) string {
	var text strings.Builder
	text.WriteString(fileHeader)
	for _, m := range moves {
		bucket := m.Bucket
		if !bareBucket.MatchString(bucket) {
			bucket = strconv.Quote(bucket)
		}
		fmt.Fprintf(&text, "%-8s %s %s  # %s\n", bucket, m.Source, m.Target, config.Bytes(m.Bytes))
	}
	return text.String()
}

// File is a saved plan that has not been checked against the cluster yet.
type File struct {
	path  string
	lines []line
}

type line struct {
	Move
	n int
}

func (f *File) refuse(n int, status refusal.Status, format string, args ...any) *refusal.Refusal {
	return refusal.New(status, "%s, line %d: %s", f.path, n, fmt.Sprintf(format, args...))
}

// Listed treats a list of moves as a saved plan, with one line for each.
func Listed(moves []Move) *File {
	f := &File{path: "the plan"}
	for i, m := range moves {
		f.lines = append(f.lines, line{m, i + 1})
	}
	return f
}

// ReadFile reads a saved plan.
func ReadFile(path string) (*File, error) {
	text, err := config.ReadText(path, maxFileBytes)
	if err != nil {
		return nil, refusal.New(refusal.Usage, "cannot read the plan: %v", err).Then("save one with: bucketshift plan --out FILE")
	}
	if len(bytes.TrimSpace(text)) == 0 { // as a failed download leaves it; a saved plan without moves still has its header
		return nil, refusal.New(refusal.Usage, "the plan %s is empty", path).Then("save one with: bucketshift plan --out %s", refusal.Arg(path))
	}
	return parse(path, string(text))
}

func parse(path, text string) (*File, error) {
	f, n := &File{path: path}, 0
	for written := range strings.Lines(text) {
		n++
		if written = strings.TrimSpace(written); written == "" || written[0] == '#' {
			continue
		}
		fields := planLine.FindStringSubmatch(written)
		switch {
		case len(f.lines) == maxFileMoves:
			return nil, f.refuse(n, refusal.Usage, "a plan has at most %d moves", maxFileMoves).Then("put this line and the rest in another file, and run that afterwards")
		case !utf8.ValidString(written) || strings.ContainsRune(written, 0):
			return nil, f.refuse(n, refusal.Usage, "the text is not UTF-8").Then("save the file as UTF-8")
		case fields == nil && written[0] == '{':
			return nil, f.refuse(n, refusal.Usage, "this is JSON, and a saved plan is lines of text").Then("save one with: bucketshift plan --out FILE")
		case fields == nil:
			return nil, f.refuse(n, refusal.Usage, "this is not a move").
				Then(`write BUCKET FROM TO with plain spaces between them, such as: 42 s0 s1, or: "acme inc" s0 s1`)
		}
		bucket := fields[1]
		if bucket[0] == '"' {
			var err error
			if bucket, err = strconv.Unquote(bucket); err != nil {
				return nil, f.refuse(n, refusal.Usage, "the bucket has a backslash that escapes nothing").Then(`write \\ for a backslash`)
			}
		}
		f.lines = append(f.lines, line{Move{Bucket: bucket, Source: fields[2], Target: fields[3]}, n})
	}
	return f, nil
}

func (f *File) buckets() []string {
	return seq.Map(f.lines, func(l line) string { return l.Bucket })
}

// canonicalize gives the buckets their canonical spelling, and checks all that does not depend on the routes.
func (f *File) canonicalize(ctx context.Context, c *cluster.Cluster) error {
	canonical, bad, invalid := c.CanonAll(ctx, f.buckets())
	accept := c.Space.Disjoint()
	for i := range f.lines {
		l := &f.lines[i]
		_, err := c.Config.Shard(l.Source)
		if err == nil {
			_, err = c.Config.Shard(l.Target)
		}
		if invalid == nil {
			l.Bucket = canonical[i]
		} else if err == nil && i == bad {
			err = invalid
		}
		switch {
		case err != nil:
			r := refusal.From(err)
			return f.refuse(l.n, r.Status, "%s", r.Problem).Then("%s", r.Remedy)
		case l.Source == l.Target:
			return f.refuse(l.n, refusal.Usage, "bucket %s would move from %s to itself", refusal.Arg(l.Bucket), l.Source).Then("delete the line")
		case !accept(l.Bucket):
			earlier := slices.IndexFunc(f.lines, func(other line) bool { return c.Space.Overlap(other.Bucket, l.Bucket) })
			return f.refuse(l.n, refusal.Usage, "bucket %s is already moved by line %d", refusal.Arg(l.Bucket), f.lines[earlier].n).Then("keep one of the two")
		}
	}
	return nil
}

// expand makes a line for each part of an interval that lies in several buckets.
func expand[V any](whole []line, space keyspace.Space, byKey keyspace.Map[V]) (lines []line) {
	if byKey == nil {
		return whole
	}
	for _, l := range whole {
		interval := space.Interval(l.Bucket)
		for _, entry := range byKey.Over(interval) {
			l.Bucket = entry.Within(interval).String()
			lines = append(lines, l)
		}
	}
	return lines
}

// Covers reports whether the run was made from this plan, so that giving the plan again resumes it.
func (f *File) Covers(ctx context.Context, c *cluster.Cluster, run *Run) (bool, error) {
	if err := f.canonicalize(ctx, c); err != nil {
		return false, err
	}
	routes, err := c.Catalog.Routes(ctx, nil)
	if err != nil {
		return false, err
	}
	f.lines = expand(f.lines, c.Space, keyspace.MapOf(c.Space, routes, func(r catalog.Route) string { return r.Bucket }))
	left := map[string]string{}
	for _, l := range f.lines {
		left[l.Bucket] = l.Target
	}
	for _, step := range run.Steps {
		if left[step.Bucket] != step.Target {
			return false, nil
		}
		delete(left, step.Bucket)
	}
	owners, failed := c.Owners(ctx, slices.Collect(maps.Keys(left)))
	for bucket, target := range left {
		if failed[bucket] != nil || owners[bucket].Owner != target {
			return false, failed[bucket]
		}
	}
	return true, nil
}

// Plan checks the file against the cluster as it is now. A line whose bucket is on its target is done, and is left out.
func (f *File) Plan(ctx context.Context, c *cluster.Cluster) (*Plan, error) {
	if err := f.canonicalize(ctx, c); err != nil {
		return nil, err
	}
	var ends []keyspace.Point
	for _, entry := range c.Space.MapOf(f.buckets()) {
		ends = append(ends, entry.Lo, entry.Hi)
	}
	s, err := takeSurvey(ctx, c, surveyOptions{cuts: ends})
	if err != nil {
		return nil, err
	}
	f.lines = expand(f.lines, c.Space, s.byKey)
	pinned, err := pinnedAmong(ctx, c, s.names())
	if err != nil {
		return nil, err
	}
	live, err := c.Catalog.Live(ctx)
	if err != nil {
		return nil, err
	}
	heading, held := map[string]string{}, s.other
	for _, m := range live {
		heading[m.Bucket] = m.Target
	}
	for _, size := range s.buckets {
		held[size.Shard] += size.Bytes
	}
	moves := []Move{}
	for _, l := range f.lines {
		size, known := s.buckets[l.Bucket]
		bucket, rules := refusal.Arg(l.Bucket), c.Config.Placement[l.Target]
		var misfit string
		switch {
		case !known:
			misfit = fmt.Sprintf("no shard owns bucket %s", bucket)
		case size.Shard == l.Target:
			continue
		case size.Shard != l.Source:
			misfit = fmt.Sprintf("bucket %s is on %s, not on %s", bucket, size.Shard, l.Source)
		case heading[l.Bucket] != "" && heading[l.Bucket] != l.Target:
			misfit = fmt.Sprintf("bucket %s is moving to %s", bucket, heading[l.Bucket])
		case pinned[l.Bucket]:
			misfit = fmt.Sprintf("bucket %s is pinned in %s", bucket, c.Config.Path)
		case rules.Closed:
			misfit = fmt.Sprintf("%s is closed in %s", l.Target, c.Config.Path)
		case rules.Capacity > 0 && held[l.Target]+size.Bytes > int64(rules.Capacity):
			misfit = fmt.Sprintf("%s would hold %s, and its capacity is %s", l.Target, config.Bytes(held[l.Target]+size.Bytes), rules.Capacity)
		}
		if misfit != "" {
			return nil, f.refuse(l.n, refusal.Refused, "%s", misfit).Then("change or delete that line, or plan again")
		}
		held[l.Target] += size.Bytes
		moves = append(moves, s.move(l.Bucket, l.Target))
	}
	if len(moves) > 0 {
		canary := slices.MinFunc(moves, func(a, b Move) int { return cmp.Compare(a.Bytes, b.Bytes) })
		moves = append([]Move{canary}, slices.DeleteFunc(moves, func(m Move) bool { return m == canary })...)
	}
	plan := s.describe(c.Config, moves)
	if done := len(f.lines) - len(moves); done > 0 {
		plan.Notes = append(plan.Notes, fmt.Sprintf("done already: %d of the %d lines of %s", done, len(f.lines), f.path))
	}
	return plan, s.addEstimate(ctx, c, plan)
}
