package readiness

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/schema/ddl"
)

func (s *State) compareObjects(other *State, buckets []string) (differences []Difference) {
	heaviest := s.weighSequences(buckets)
	for _, o := range s.definitions.Compare(other.definitions) {
		t := s.Layout.Table(o.Table)
		_, isFact := s.byID[o.Root.ID]
		if isFact && (o.RootMissing || o.Object == o.Root) { // extensions and foreign tables are facts
			continue
		}
		d := Difference{
			ID: o.ID, Weight: min(s.weigh(o, t, other), heaviest(o.Root)), Otherwise: o.Otherwise && !o.Demands, Implied: o.RootMissing && o.Object != o.Root,
			Staying: o.Table != "" && (t == nil || stays(t) && stays(t.Root())) || o.RootMissing && o.Root.Kind == ddl.Type,
			Remedy:  script(o.Pasteable()), stage: objects, statements: o.Statements, roles: o.Roles, object: &o,
			Intrusive: intrusive(o), undo: o.Undo,
		}
		if o.Root.Kind == ddl.Schema && o.Kind != ddl.DefaultPrivileges {
			d.stage = schemas
		}
		switch {
		case o.Kind == ddl.Table && o.Otherwise:
			differences = append(differences, s.compareColumns(d, t, other)...)
			continue
		case o.Impossible != "":
			d.stage, d.Detail, d.Implied, d.Remedy = byHand, ", which is "+o.Impossible+",", false, byPgDump+o.ID
		case o.Statements == nil:
			d.stage, d.Remedy = byHand, "-- define it alike: "+strings.Join(strings.Fields(o.Create), " ")
		case o.Otherwise:
			d.stage = byHand
		}
		differences = append(differences, d)
	}
	for _, t := range s.Layout.Tables() {
		if theirs := other.Layout.Table(t.ID()); s.Layout.IsHypertable(t) && (theirs == nil || !other.Layout.IsHypertable(theirs)) {
			differences = append(differences, Difference{
				ID: "hypertable " + t.String(), Weight: Blocking,
				Remedy: fmt.Sprintf("-- create %s, and call create_hypertable, as your migration does", t),
			})
		}
	}
	return differences
}

func stays(t *schema.Table) bool { return t.Role == schema.Unrelated || t.Role == schema.Ignored }

// intrusive reports whether an object that only one shard has changes what statements do there. Constraints do not count,
// since a move checks the bucket's rows against them, and nor do grants, which take nothing away.
func intrusive(o ddl.Difference) bool {
	switch {
	case o.Otherwise, o.RootMissing:
		return false
	case o.Kind == ddl.Privileges: // undoing it grants what a new object comes with
		return len(o.Undo) > 1
	}
	return slices.Contains([]ddl.Kind{ddl.Trigger, ddl.Rule, ddl.State, ddl.Policy, ddl.Setting}, o.Kind)
}

// weigh says how much a difference matters. t is the source's table that the object belongs to, or nil.
func (s *State) weigh(o ddl.Difference, t *schema.Table, other *State) Weight {
	tableMissing := t != nil && other.Layout.Table(t.ID()) == nil
	switch {
	case t != nil && t.WholeIn != "", s.rules.OneBucket() && (t == nil || t.Role == schema.Ignored): // a move makes these
		return Harmless
	case o.RootMissing && o.Root.Kind == ddl.Schema && s.holdsBucket(o.Root): // and the schemas that they are in
		return Harmless
	case tableMissing && t.IsPartition: // each shard makes its own, and rows that fit none are found by another check
		if o.Kind == ddl.Table || o.Kind == ddl.Partition || o.Demands {
			return Minor
		}
		return Harmless
	case tableMissing && (t.Role == schema.Moving || t.Role == schema.Shared): // pairing the layouts names it
		return Harmless
	case o.Demands:
		return Blocking
	}
	switch o.Kind {
	case ddl.Comment, ddl.Statistics, ddl.Setting, ddl.IndexSetting, ddl.Check, ddl.ForeignKey:
		return Harmless
	case ddl.Partition, ddl.IndexPartition, ddl.OwnedBy:
		if !o.RootMissing {
			return Harmless
		}
	case ddl.Index:
		if !o.RootMissing {
			return Minor
		}
	case ddl.Default, ddl.Collation: // a default may put the shard's number into an id
		if o.Otherwise {
			return Minor
		}
	case ddl.Privileges, ddl.DefaultPrivileges:
		if strings.HasPrefix(o.ID, string(o.Kind)+" of "+s.role+" on ") {
			return Harmless
		}
	default:
	}
	return Blocking
}

// holdsBucket reports whether a schema has tables that move whole.
func (s *State) holdsBucket(namespace *ddl.Object) bool {
	name := strings.TrimPrefix(namespace.ID, "schema ")
	return slices.ContainsFunc(s.Layout.Tables(), func(t *schema.Table) bool {
		return t.WholeIn != "" && (name == t.Name.Schema || name == pg.Ident(t.Name.Schema))
	})
}

// compareColumns looks into a table that is defined otherwise. The order of its columns does not count.
func (s *State) compareColumns(table Difference, t *schema.Table, other *State) (differences []Difference) {
	if t == nil || other.Layout.Table(t.ID()) == nil || t.IsPartition {
		return nil
	}
	if t.Role == schema.Moving || t.Role == schema.Shared {
		table.Weight = Harmless // pairing the layouts names them
	}
	for _, c := range t.Columns {
		theirs := other.Layout.Table(t.ID()).Column(c.Name)
		d := table
		d.ID, d.stage = fmt.Sprintf("column %s.%s", t, schema.ShownAfterDot(c.Name)), byHand
		switch {
		case theirs == nil:
			d.Otherwise, d.Remedy = false, fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s %s;", t.Name.SQL(), pg.Ident(c.Name), c.Type)
		case theirs.Type != c.Type:
			d.Remedy = fmt.Sprintf("ALTER TABLE %s ALTER COLUMN %s TYPE %s;", t.Name.SQL(), pg.Ident(c.Name), c.Type)
		case theirs.Expression != c.Expression && t.WholeIn == "": // generated values are compared row by row
			d.Weight, d.Remedy = Minor, fmt.Sprintf("-- generate %s of %s as %s", schema.Shown(c.Name), t, strings.Join(strings.Fields(c.Expression), " "))
		default:
			continue
		}
		differences = append(differences, d)
	}
	return differences
}

// keyInName finds a number or a UUID that stands as a word of its own.
var keyInName = regexp.MustCompile(`[^0-9a-zA-Z]([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12}|[0-9]+)(?:$|[^0-9a-zA-Z])`)

// weighSequences returns the most that a difference in an object can weigh. That is less for a sequence which another
// tenant was given at its sign-up: if bucket 42 has invoice_no_42, then it does not need invoice_no_7.
func (s *State) weighSequences(buckets []string) func(*ddl.Object) Weight {
	family := func(o *ddl.Object) (name string, ours bool) {
		if o.Kind != ddl.Sequence || o.Table != "" {
			return "", false
		}
		at := keyInName.FindStringSubmatchIndex(o.ID)
		if at == nil {
			return "", false
		}
		key := schema.NormalName(o.ID[at[2]:at[3]])
		return o.ID[:at[2]] + "*" + o.ID[at[3]:], slices.ContainsFunc(buckets, func(bucket string) bool { return schema.NormalName(bucket) == key })
	}
	sizes, hasOurs := map[string]int{}, map[string]bool{}
	for _, o := range s.definitions.Objects {
		if name, ours := family(o); name != "" {
			sizes[name], hasOurs[name] = sizes[name]+1, hasOurs[name] || ours
		}
	}
	return func(o *ddl.Object) Weight {
		switch name, ours := family(o); {
		case hasOurs[name] && !ours:
			return Harmless
		case buckets == nil && sizes[name] > 1: // the check of each one's own move decides
			return Minor
		}
		return Blocking
	}
}
