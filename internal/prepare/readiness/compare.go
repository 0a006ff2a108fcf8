package readiness

import (
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/schema/ddl"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Weight is how much a difference matters.
type Weight int

// The weights.
const (
	Harmless Weight = iota // such as a comment, or what another check judges
	Minor                  // statements give the same results, though perhaps slowly
	Blocking
)

// stage is when Copy removes a difference.
type stage int

const (
	byHand stage = iota
	schemas
	extensions
	definitions
	objects
	settings
	last // what makes a shard act, or says that it is complete
)

// Difference is something that one shard has, and another lacks or has otherwise.
type Difference struct {
	ID     string // as may_differ names it
	Detail string // for after the ID
	Weight Weight
	// Otherwise says that the other shard has it too, in another form.
	Otherwise bool
	// Implied says that it is part of something that is missing as a whole, and needs no name of its own.
	Implied bool
	// Staying says that it belongs to a table which is ignored or has no rule, or to a new type, whose users count themselves.
	Staying bool
	// Intrusive says that it changes what statements do, so that it counts against a move to its own shard too.
	Intrusive bool
	// Remedy is SQL for the other shard, without any secret.
	Remedy string

	stage      stage
	statements []string
	undo       []string        // for its own shard
	roles      []string        // that must exist first
	object     *ddl.Difference // or nil
	migrations bool            // it is the rows of a table of migrations
	needsTable bool            // it configures a table that the other shard lacks
}

// Copyable reports whether init --copy-schema can remove it.
func (d Difference) Copyable() bool { return d.stage != byHand }

func script(statements []string) string {
	if len(statements) == 0 {
		return ""
	}
	trimmed := seq.Map(statements, func(statement string) string { return strings.TrimRight(statement, ";\n") })
	return strings.Join(trimmed, ";\n") + ";"
}

const byPgDump = "-- create it as pg_dump --schema-only prints it: "

// Compare lists what s has and other lacks or has otherwise, in an order in which the remedies can run. It leaves out
// what may_differ names. buckets are those that are to move, if any.
func (s *State) Compare(other *State, buckets []string) []Difference {
	allowed := func(d Difference) bool {
		return s.rules.MayDiffer(d.ID) || d.object != nil && s.rules.MayDiffer(d.object.Root.ID)
	}
	all := slices.Concat(s.compareRoles(other), s.compareObjects(other, buckets), s.compareFacts(other), s.compareRows(other))
	all = slices.DeleteFunc(all, allowed)
	for _, d := range slices.Concat(other.compareObjects(s, buckets), other.compareFacts(s)) {
		if d.Intrusive && d.Weight == Blocking && !allowed(d) {
			all = append(all, Difference{ID: d.ID, Weight: Blocking, Otherwise: true, Staying: d.Staying, Remedy: script(d.undo)})
		}
	}
	position := func(d Difference) stage {
		if d.stage == byHand && d.object != nil {
			return objects
		}
		return d.stage
	}
	slices.SortStableFunc(all, func(a, b Difference) int { return int(position(a) - position(b)) })
	// An operator or a cast comes after its function, and before the indexes and views that use it.
	end := 0
	for i, d := range all {
		if d.object != nil && d.object.Root.Kind == ddl.Function {
			end = i + 1
		}
	}
	needsFunction := func(d Difference) int {
		if strings.HasPrefix(d.ID, "operator ") || strings.HasPrefix(d.ID, "cast ") {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(all[:end], func(a, b Difference) int { return needsFunction(a) - needsFunction(b) })
	return all
}

// FillsView reports whether it is the rows of a materialized view.
func (d Difference) FillsView() bool { return d.object != nil && d.object.Kind == ddl.Refresh }

// Configures reports whether it changes what a shard does by itself or for every session, as a job or a setting does.
func (d Difference) Configures() bool { return d.stage >= settings }
