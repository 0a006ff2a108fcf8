package schema

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// classify gives each table its role, and notes every reason why it could not move exactly.
func (l *Layout) classify(cfg config.Tables) {
	l.names = indexNames(l.tables)
	rules := l.resolve(cfg.Rules)
	defer func() { l.current = nil }()
	for _, t := range l.tables {
		l.current = t
		l.assignRole(t, rules[t], cfg)
	}
	l.shareFollowers(rules)
	for _, t := range l.tables {
		l.current = t
		if links := rules[t].Follows; links != nil && !t.movesByPartition() {
			l.follow(t, links)
			if t.links() == nil {
				l.noteLostFollower(links)
			}
		}
	}
	for _, t := range l.tables {
		l.current = t
		switch {
		case t.movesByPartition():
		case t.Role == Shared:
			l.Shared = append(l.Shared, t)
			l.checkLargeObjects(t)
		case t.Role == Home:
			l.Homed = append(l.Homed, t)
		case t.Role == Moving && l.anchored(t, nil):
			l.Moving = append(l.Moving, t)
			l.checkStream(t)
			l.checkLargeObjects(t)
			for _, link := range t.Follows {
				link.Parent.Followers = append(link.Parent.Followers, link)
			}
			if t.Bucket != nil {
				l.checkBucketColumn(t)
			}
		case t.Role == Unrelated:
			l.checkUnrelated(t)
		}
	}
	slices.SortStableFunc(l.Moving, func(a, b *Table) int { return cmp.Compare(a.Depth, b.Depth) })
	l.checkDoubts(rules)
	l.spreadSharing()
	for _, t := range l.tables {
		l.current = t
		l.checkOwners(t, rules[t].OwnedBy)
	}
}

// resolve matches rules to tables. A table without one takes that of the table it inherits from.
func (l *Layout) resolve(written map[string]config.Rule) map[*Table]config.Rule {
	rules, byOID := map[*Table]config.Rule{}, map[uint32]config.Rule{}
	for _, name := range slices.Sorted(maps.Keys(written)) {
		if t := l.find(name); t != nil {
			rules[t], byOID[t.OID] = written[name], written[name]
		} else if !written[name].Ignore {
			l.noteLostFollower(written[name].Follows)
			l.refuse("the configuration has a rule for %q, and there is no such table", name).
				Then(`write its name as "schema.table" (for a partition, name the partitioned table), or remove the rule`)
		}
	}
	for changed := true; changed; {
		changed = false
		for _, t := range l.tables {
			for _, parent := range t.Inherits {
				_, has := rules[t]
				if rule, ok := byOID[parent]; ok && !has {
					rules[t], byOID[t.OID], changed = rule, rule, true
				}
			}
		}
	}
	return rules
}

// ColumnLike prefers the exact spelling. Missing "Tenant_ID" for tenant_id would leave a table behind.
func (t *Table) ColumnLike(name string) *Column {
	if c := t.Column(name); c != nil {
		return c
	}
	return seq.Find(t.Columns, func(c *Column) bool { return strings.EqualFold(c.Name, name) })
}

func (l *Layout) assignRole(t *Table, rule config.Rule, cfg config.Tables) {
	switch {
	case rule.Ignore:
		t.Role = Ignored
	case rule.Shared:
		t.Role, t.Lookup = Shared, !rule.Referenced
	case rule.OwnedBy != nil:
		t.Role, t.OwnedBy = Shared, true
	case rule.Home != "":
		t.Role, t.Home = Home, rule.Home
	case rule.Follows != nil:
		t.Role = Moving
	case rule.BucketColumn != "":
		t.Role = Moving
		if t.Bucket = t.ColumnLike(rule.BucketColumn); t.Bucket == nil {
			l.refuse("%s has no column %s", t, Shown(rule.BucketColumn)).Then("correct bucket_column under %s", t.Section())
		}
	case cfg.By.WholeTables():
		l.assignWhole(t)
	default:
		for _, name := range cfg.BucketColumns {
			if t.Bucket = t.ColumnLike(name); t.Bucket != nil {
				t.Role = Moving
				break
			}
		}
	}
	t.By, t.SharesNulls = cfg.By, rule.SharesNulls && t.Bucket != nil
	t.Lookup = t.Lookup || t.SharesNulls
	if rule.SharesNulls && t.Role == Unrelated {
		l.refuse("%s is shared where its bucket is NULL, and has no bucket column", t).Then("under %s, add bucket_column, or set shared = true", t.Section())
	}
	if c := t.ColumnLike(cfg.VersionColumn); c != nil && c.Generated == "" &&
		(c.valueKind() == keyspace.Integer || c.Base == "numeric" || strings.HasPrefix(c.Base, "timestamp")) {
		t.Version = c
	}
}

// noteLostFollower records the parents that a broken follows rule names, so that Suspend keeps them with their follower.
func (l *Layout) noteLostFollower(links []config.Link) {
	for _, link := range links {
		l.lostFollower = append(l.lostFollower, l.find(link.Table))
	}
}

func isGenerated(c *Column) bool { return c.Generated != "" }

// anchored sets t's Depth, and reports whether every chain of its parents ends at a bucket column.
// below has the tables that were passed on the way to t, which show a cycle.
func (l *Layout) anchored(t *Table, below []*Table) bool {
	if slices.Contains(below, t) {
		l.refuse("%s follows tables that follow each other in a cycle", below[0]).Then("let one of them follow a table with the bucket column")
		return false
	}
	if t.Follows == nil || t.Depth > 0 {
		return t.Bucket != nil || t.WholeIn != "" || t.Depth > 0
	}
	depth := 0
	for _, parent := range t.Parents() {
		if !l.anchored(parent, append(below, t)) {
			return false
		}
		depth = max(depth, parent.Depth+1)
	}
	t.Depth = depth
	return true
}

func (l *Layout) checkBucketColumn(t *Table) {
	switch kind := t.By.KindOf(t.Bucket.Base); {
	case kind == "" || t.Bucket.Loose || t.Bucket.Generated != "":
		problem, remedy := t.By.Unusable(kind)
		l.refuse("%s.%s (%s) %s", t, Shown(t.Bucket.Name), t.Bucket.Type, problem).Then("%s", remedy)
	case l.Kind == "":
		l.Kind, l.Fit = kind, t.Bucket.fit()
	case l.Kind == kind:
		l.fitBucketColumn(t)
	default:
		l.refuse("the bucket column is %s in %s, and %s in the tables before it", t.Bucket.Type, t, l.Kind).
			Then("give the columns one type, or leave the table out:\n%s\nignore = true", t.Section())
	}
}

// checkUnrelated refuses a table whose rows would be left behind, pointing at rows that have gone.
func (l *Layout) checkUnrelated(t *Table) {
	keys := seq.Filter(t.References, func(fk *ForeignKey) bool { return fk.Parent.Role == Moving })
	if len(keys) == 0 {
		return
	}
	parent := keys[max(0, slices.IndexFunc(keys, (*ForeignKey).NeverNull))].Parent
	if parent.WholeIn != "" {
		return // the definitions' own check names the foreign key
	}
	l.refuse("%s has no bucket column, and refers to %s, which moves", t, parent).
		Then("classify it in the configuration:\n%s\nfollows = %s   # or: shared = true, or: ignore = true", t.Section(), config.Quote(parent.ConfigName()))
}

// ConfigName is the table's name as a rule spells it.
func (t *Table) ConfigName() string {
	if strings.Contains(t.Name.Schema+t.Name.Object, ".") {
		return t.Name.SQL()
	}
	return t.Name.Schema + "." + t.Name.Object
}

// Section is the heading of the table's rule in the configuration file.
func (t *Table) Section() string { return "[tables." + config.Quote(t.ConfigName()) + "]" }
