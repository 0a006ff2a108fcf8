package proxy

import (
	"cmp"
	"strings"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/proxy/sqltext"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Every role may run these. Each row begins with what it is.
const (
	askSpace = `SELECT 'space', bucketshift.key_space()`

	askSchemas = `SELECT 'schema', nspname, EXISTS (SELECT FROM pg_extension WHERE extnamespace = n.oid) FROM pg_namespace n`

	askRelations = `
		SELECT 'relation', c.oid, n.nspname, c.relname,
		       c.relkind IN ('r', 'p') AND c.oid >= 16384 AND n.nspname <> 'bucketshift'
		         AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e'),
		       EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND lower(attname) = ANY ($1::text[])),
		       (SELECT min(inhparent) FROM pg_inherits WHERE inhrelid = c.oid)
		  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		 WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.relpersistence <> 't'`

	askViews = `
		SELECT DISTINCT 'view', r.ev_class, d.refobjid
		  FROM pg_rewrite r JOIN pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid
		 WHERE r.oid >= 16384 AND d.refclassid = 'pg_class'::regclass AND d.refobjid <> r.ev_class`

	askVolatileViews = `
		SELECT DISTINCT 'volatile', r.ev_class
		  FROM pg_rewrite r JOIN pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid
		  JOIN pg_proc p ON d.refclassid = p.tableoid AND d.refobjid = p.oid
		 WHERE r.oid >= 16384 AND p.provolatile = 'v'`

	askFunctions = `
		SELECT DISTINCT 'function', p.proname::text, p.provolatile = 'v', p.oid < 16384,
		       CASE WHEN own AND l.lanname IN ('sql', 'plpgsql') THEN coalesce(pg_get_function_sqlbody(p.oid), p.prosrc) END,
		       own AND l.lanname NOT IN ('sql', 'plpgsql', 'c', 'internal')
		  FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang,
		       LATERAL (SELECT p.oid >= 16384 AND p.pronamespace <> 'bucketshift'::regnamespace) o(own)
		 UNION ALL SELECT 'function', word, false, true, NULL, false FROM pg_get_keywords()`
)

// relation is a row of askRelations.
type relation struct {
	schema, name     string
	table, hasColumn bool
	parent           uint32
	reads            []uint32 // for a view
	volatile         bool     // a view that calls such a function of the application's
	role             *sqltext.Relation
}

// readNames asks one shard, since all have the same tables. Where buckets are whole tables they do not, so it asks
// each one that answers.
func (s *session) readNames(l *layout) (*names, error) {
	tables := l.config.Tables
	n := &names{
		Names: &sqltext.Names{Relations: map[string]sqltext.Relation{}}, schemas: map[string]bool{},
		wholeTables: tables.By.WholeTables(), patterns: tables.Schemas != nil,
	}
	if tables.OneBucket() {
		n.onlyBucket = config.AllTables
	}
	if tables.By == keyspace.BySchema {
		n.IsBucket = func(schema string) bool {
			return schema != "" && schema != "$user" && tables.MayBeTenant(schema) && (n.patterns || !n.schemas[schema])
		}
	}
	var here *shard
	if s.current != nil {
		here = s.current.shard
	}
	var functions []sqltext.Function
	var failure error
	for _, shard := range l.likelyUpFirst(here) {
		if functions != nil && (!n.wholeTables || shard.seemsDown()) {
			break
		}
		rows, err := s.readCatalog(shard, sql(askSpace), sql(askSchemas),
			sql(askRelations, strings.ToLower(pg.TextArray(tables.BucketColumns))), sql(askViews), sql(askVolatileViews), sql(askFunctions))
		if failure = cmp.Or(failure, err); err == nil {
			s.proxy.routes.SetSpace(keyspace.Named(text(rows[0][1])))
			functions = append(functions, n.add(tables, rows[1:])...)
		}
	}
	if functions == nil {
		return nil, failure
	}
	n.settings = n.AddFunctions(functions)
	return n, nil
}

// add takes one shard's schemas and relations, and returns its functions.
func (n *names) add(tables config.Tables, rows [][]*string) (functions []sqltext.Function) {
	c := classifier{names: n, tables: tables, relations: map[uint32]*relation{}, rules: map[string]config.Rule{}}
	for name, rule := range tables.Rules {
		c.rules[strings.ToLower(strings.ReplaceAll(name, `"`, ""))] = rule
	}
	for _, row := range rows {
		is := func(i int) bool { return text(row[i]) == "t" }
		switch text(row[0]) {
		case "schema":
			if n.IsBucket != nil && !strings.HasPrefix(text(row[1]), "pg_") {
				n.schemas[text(row[1])] = is(2)
			}
		case "relation":
			c.relations[number(row[1])] = &relation{schema: text(row[2]), name: text(row[3]), table: is(4), hasColumn: is(5), parent: number(row[6])}
		case "view":
			if view := c.relations[number(row[1])]; view != nil && !view.table {
				view.reads = append(view.reads, number(row[2]))
			}
		case "volatile":
			if view := c.relations[number(row[1])]; view != nil {
				view.volatile = true
			}
		default:
			functions = append(functions, sqltext.Function{Name: text(row[1]), Volatile: is(2), BuiltIn: is(3), Body: text(row[4]), Foreign: is(5)})
		}
	}
	for _, r := range c.relations {
		role := c.roleOf(r)
		if n.IsBucket != nil && n.IsBucket(r.schema) {
			role.Bucket = "" // without its schema, the name means the key's table
		} else {
			n.merge(sqltext.QualifiedName(r.schema, r.name), role)
		}
		if r.schema != "bucketshift" && r.schema != "information_schema" {
			n.merge(r.name, role)
		}
	}
	return functions
}

// merge makes a name stand for one more relation.
func (n *names) merge(name string, role sqltext.Relation) {
	if other, known := n.Relations[name]; known {
		role.Moves, role.Home, role.Catalog = role.Moves || other.Moves, max(role.Home, other.Home), role.Catalog || other.Catalog
		if role.Writes = role.Writes || other.Writes; role.Bucket != other.Bucket {
			role.Bucket = ""
		}
	}
	n.Relations[name] = role
}

// classifier applies the configuration to one shard's relations.
type classifier struct {
	*names
	tables    config.Tables
	rules     map[string]config.Rule // by the name in lower case
	relations map[uint32]*relation
}

// roleOf says that a view moves if a table behind it does.
func (c *classifier) roleOf(r *relation) sqltext.Relation {
	switch {
	case r == nil:
		return sqltext.Relation{}
	case r.role != nil:
	case r.table:
		r.role = new(c.roleOfTable(r))
	default:
		r.role = &sqltext.Relation{Catalog: r.schema == "pg_catalog", Moves: c.IsBucket != nil && c.IsBucket(r.schema), Writes: r.volatile}
		for _, oid := range r.reads { // r.role is set already, since views may refer to each other
			read := c.roleOf(c.relations[oid])
			r.role.Moves, r.role.Bucket = r.role.Moves || read.Moves, max(r.role.Bucket, read.Bucket)
			r.role.Writes = r.role.Writes || read.Writes
		}
	}
	return *r.role
}

// roleOfTable goes by a table's own rule, or by that of the table it inherits from.
func (c *classifier) roleOfTable(r *relation) sqltext.Relation {
	root := r
	for owner := r; owner != nil; owner = c.relations[owner.parent] {
		root = owner
		rule, written := c.rules[strings.ToLower(owner.schema+"."+owner.name)]
		if !written && (c.IsBucket == nil || !c.IsBucket(owner.schema)) {
			rule, written = c.rules[strings.ToLower(owner.name)]
		}
		if stays := rule.Ignore || rule.Shared || rule.Home != ""; stays || written && !c.wholeTables {
			return sqltext.Relation{Moves: !stays, Home: rule.Home}
		}
	}
	if buckets := c.tables.BucketsOf(root.schema, root.name); len(buckets) > 0 && (c.IsBucket == nil || c.IsBucket(root.schema)) {
		return sqltext.Relation{Moves: true, Bucket: buckets[0]}
	}
	return sqltext.Relation{Moves: r.hasColumn}
}
