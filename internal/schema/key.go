package schema

import "slices"

// candidateKey returns the index that best tells the table's rows apart, or nil.
func (t *Table) candidateKey() *Index {
	for _, wanted := range []func(Index) bool{
		func(i Index) bool { return i.Identity && t.Identity == "i" },
		func(i Index) bool { return i.Primary },
		func(Index) bool { return true },
	} {
		if i := slices.IndexFunc(t.Indexes, func(i Index) bool { return i.Immediate && t.neverNull(i.Columns) && wanted(i) }); i >= 0 {
			return &t.Indexes[i]
		}
	}
	return nil
}

// identifies reports whether a streamed DELETE of this leaf's rows carries all the columns.
func (t *Table) identifies(columns []string) bool {
	return t.Identity == "f" || slices.ContainsFunc(t.Indexes, func(i Index) bool {
		return i.Immediate && (t.Identity == "d" && i.Primary || t.Identity == "i" && i.Identity) && contains(i.Columns, columns)
	})
}

func contains(all, some []string) bool {
	return !slices.ContainsFunc(some, func(name string) bool { return !slices.Contains(all, name) })
}

// checkStream chooses a table's key, and notes what keeps its changes from being followed.
func (l *Layout) checkStream(t *Table) {
	before := len(l.Problems)
	l.chooseKey(t)
	l.checkStorage(t)
	if !slices.ContainsFunc(t.Leaves(), func(leaf *Table) bool { return leaf.Kind == "f" }) { // no snapshot covers a foreign table
		l.streamProblems = append(l.streamProblems, l.Problems[before:]...)
	}
}

func (l *Layout) chooseKey(t *Table) {
	index := t.candidateKey()
	if index == nil {
		if c := t.unvalidatedKeyColumn(); c != nil {
			l.refuse("column %s in the key of %s may hold NULLs, since its NOT NULL is NOT VALID", Shown(c.Name), t).
				Then("fill in the NULLs, then: ALTER TABLE %s VALIDATE CONSTRAINT %s;", t, Shown(c.NotValid))
			return
		}
		if t.Identity == "f" {
			t.keyByValue()
			if i := slices.IndexFunc(t.Stored, func(c *Column) bool { return c.Misreported }); i >= 0 {
				l.refuse("%s has no key, and this server's logical decoding shows NULL for the default that column %s was added with", t, Shown(t.Stored[i].Name)).
					Then("update PostgreSQL to 15.6, 16.2 or later; or rewrite the table, which locks it: VACUUM FULL %s;", t)
			}
			return
		}
		l.refuse("%s has no primary key (a deferrable one does not count) and no replica identity, so its changes cannot be followed", t).
			fixedBy(fullIdentity(t)).Then("%s -- on every shard", fullIdentity(t))
		return
	}
	t.Key = t.Named(index.Columns)
	if slices.ContainsFunc(t.Key, isGenerated) {
		l.refuse("the key of %s has a generated column, which logical decoding leaves out", t).
			Then("ALTER TABLE %s REPLICA IDENTITY USING INDEX ...; with a unique index on plain NOT NULL columns", t)
	}
	for _, leaf := range t.Leaves() {
		if leaf.Kind == "f" || leaf.identifies(index.Columns) {
			continue
		}
		identity := "DEFAULT"
		if own := leaf.candidateKey(); own != nil && !own.Primary {
			identity = "USING INDEX " + Shown(own.Name)
		}
		l.refuse("the replica identity of %s lacks its key, so its changes cannot be followed", leaf).
			fixedBy(setIdentity(leaf, identity)).Then("ALTER TABLE %s REPLICA IDENTITY %s;", leaf, identity)
	}
}

// unvalidatedKeyColumn finds a column whose NOT VALID keeps a unique index from being the key, or returns nil.
func (t *Table) unvalidatedKeyColumn() *Column {
	for _, index := range t.Indexes {
		nullable := slices.DeleteFunc(t.Named(index.Columns), func(c *Column) bool { return c.NotNull })
		if index.Immediate && len(nullable) > 0 && !slices.ContainsFunc(nullable, func(c *Column) bool { return c.NotValid == "" }) {
			return nullable[0]
		}
	}
	return nil
}

// checkLargeObjects refuses numbers that would name nothing on the target, or another tenant's object.
func (l *Layout) checkLargeObjects(t *Table) {
	for _, c := range t.Columns {
		if !c.HoldsOIDs {
			continue
		}
		l.refuse("column %s of %s (%s) can name large objects, which do not move: on another shard the same number is another object", Shown(c.Name), t, c.Type).
			Then("on every shard, keep the contents in a bytea column, filled by lo_get(), and drop this one; if its numbers are no large objects, make them bigint")
	}
}

func (l *Layout) checkStorage(t *Table) {
	for _, leaf := range t.Leaves() {
		switch {
		case leaf.Kind == "f":
			l.refuse("%s is a foreign table, whose changes never reach logical decoding", leaf).Then("leave it out:\n%s\nignore = true", t.Section())
		case leaf.Unlogged:
			l.refuse("%s is unlogged, so its changes never reach logical decoding", leaf).
				Then("ALTER TABLE %s SET LOGGED; or leave the table out:\n%s\nignore = true", leaf, t.Section())
		case leaf.fullAndVirtual():
			l.refuse("%s has REPLICA IDENTITY FULL and a virtual generated column: publishing it would make its UPDATEs fail", leaf).
				fixedBy(setIdentity(leaf, "DEFAULT")).Then("ALTER TABLE %s REPLICA IDENTITY DEFAULT;", leaf)
		}
	}
}

func (t *Table) fullAndVirtual() bool { return t.Identity == "f" && t.hasVirtualColumn() }

func (t *Table) hasVirtualColumn() bool {
	return slices.ContainsFunc(t.Columns, func(c *Column) bool { return c.Generated == "v" })
}

// Filterable reports whether a publication may filter the table's rows without making any UPDATE fail.
// A filter turns a row that enters the bucket into an INSERT, which would hide that it brings followers.
func (t *Table) Filterable() bool {
	return t.Bucket != nil && t.Bucket.BuiltIn && len(t.Followers) == 0 && slices.Contains(t.Key, t.Bucket)
}

// HasFullIdentity reports whether a leaf has REPLICA IDENTITY FULL.
func (t *Table) HasFullIdentity() bool { return t.Identity == "f" }
