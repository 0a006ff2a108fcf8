package discover

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Tenants may be at different migrations, so the definitions of this many schemas are read. Of the others only the tables' names are.
const sampledSchemas = 3

// shape is the schemas that have the same tables, by name.
type shape struct {
	Tables, Schemas []string
	OfExtension     bool // an extension is installed in them, so that only a pattern can make them buckets
}

// readShapes lists the commonest shape first. A schema without any object is in none.
func readShapes(ctx context.Context, conn *pgx.Conn) ([]shape, error) {
	return pg.Rows[shape](ctx, conn, `
		WITH listed AS (
		  SELECT relnamespace, array_agg(relname::text ORDER BY relname) AS tables FROM pg_class
		   WHERE relkind IN ('r', 'p', 'f') AND NOT relispartition
		     AND oid NOT IN (SELECT objid FROM pg_depend WHERE refclassid = 'pg_extension'::regclass AND classid = 'pg_class'::regclass AND deptype = 'e')
		   GROUP BY 1)
		SELECT coalesce(tables, '{}'), array_agg(nspname::text ORDER BY nspname), n.oid IN (SELECT extnamespace FROM pg_extension)
		       OR n.oid IN (SELECT objid FROM pg_depend WHERE classid = 'pg_namespace'::regclass AND deptype = 'e')
		  FROM pg_namespace n LEFT JOIN listed ON relnamespace = n.oid
		 WHERE (nspname = 'public' OR nspname !~ $1)
		   AND (tables IS NOT NULL OR EXISTS (SELECT FROM pg_depend WHERE refclassid = n.tableoid AND refobjid = n.oid OFFSET 0))
		 GROUP BY 1, 3 ORDER BY count(*) DESC, 2`, config.NeverTenants.String())
}

// own lists the tables that say something about an application.
func (sh shape) own() (tables []string) {
	return slices.DeleteFunc(slices.Clone(sh.Tables), schema.NamesMigrations)
}

// alikeSchemas is schemas that have mostly the same tables.
type alikeSchemas struct {
	shapes       []shape
	names        []string // public may be among them
	tables, rest int      // how many they have, and how many of other names the other schemas have
}

// findAlike finds the group with the most tables. It tries only the commonest shapes as its model, which bounds the comparisons.
func findAlike(shapes []shape) (best alikeSchemas) {
	const models = 20
	for _, model := range shapes[:min(len(shapes), models)] {
		known := seq.Set(model.own())
		var group alikeSchemas
		for _, sh := range shapes {
			own := sh.own()
			n := len(own)
			others := len(slices.DeleteFunc(own, func(table string) bool { return known[table] }))
			// A schema at an older migration has fewer tables.
			if common := n - others; 2*common > min(n, len(known)) && 4*common >= max(n, len(known)) {
				group.shapes, group.names, group.tables = append(group.shapes, sh), append(group.names, sh.Schemas...), group.tables+n*len(sh.Schemas)
			} else {
				group.rest += others * len(sh.Schemas)
			}
		}
		if len(group.names) > 1 && group.tables > best.tables {
			best = group
		}
	}
	return best
}

func withoutPublic(schemas []string) []string {
	return slices.DeleteFunc(slices.Clone(schemas), func(name string) bool { return name == "public" })
}

// prevail reports whether several schemas that can be buckets are alike, and are most of the database.
func (a alikeSchemas) prevail() bool { return len(withoutPublic(a.names)) > 1 && a.tables >= a.rest }

// tenantSchemas is what is proposed for bucket_by = "schema".
type tenantSchemas struct {
	patterns []string // nil where the default fits
	sample   []string
	why      string
}

// chooseSchemas takes those that are alike for the tenants, or else all that have tables.
func chooseSchemas(shapes []shape, alike alikeSchemas) (chosen tenantSchemas, err error) {
	group, about := alike.shapes, "%d schemas are alike, and each is a bucket"
	if len(withoutPublic(alike.names)) == 0 {
		group = slices.DeleteFunc(slices.Clone(shapes), func(sh shape) bool { return len(sh.Tables) == 0 || sh.OfExtension })
		about = "%d schemas have tables, and each is a bucket"
	}
	var tenants, others []string
	for _, sh := range group {
		names := withoutPublic(sh.Schemas)
		if tenants = append(tenants, names...); len(names) > 0 && len(chosen.sample) < sampledSchemas {
			chosen.sample = append(chosen.sample, names[0])
		}
	}
	if len(tenants) == 0 {
		return chosen, refusal.New(refusal.Refused, "no schema but public has tables of the application, and public cannot be a bucket").
			Then("leave --by out, or move the database as a whole with --by tables")
	}
	slices.Sort(tenants)
	defaultFits := true
	for _, sh := range shapes {
		for _, name := range withoutPublic(sh.Schemas) {
			_, isTenant := slices.BinarySearch(tenants, name)
			if defaultFits = defaultFits && isTenant != sh.OfExtension; !isTenant {
				others = append(others, name)
			}
		}
	}
	chosen.why = fmt.Sprintf(about, len(tenants))
	switch prefix := commonPrefix(tenants); {
	case defaultFits:
	case prefix != "" && !slices.ContainsFunc(others, func(name string) bool { return strings.HasPrefix(name, prefix) }):
		chosen.patterns = []string{prefix + "*"}
	default:
		chosen.why += ". No pattern matches only them, so add each new tenant's schema to this list"
		for _, name := range tenants {
			if strings.ContainsAny(name, `*"`) {
				name = pg.Ident(name)
			}
			chosen.patterns = append(chosen.patterns, name)
		}
	}
	return chosen, nil
}

// The part of a name that the next tenant's will have too: tenant_ of tenant_acme, and t of t17.
var namePrefix = regexp.MustCompile(`^(?:([^*"]*?[_.-])|([^*"\d]+)\d+$)`)

// commonPrefix returns "" if the names have none.
func commonPrefix(names []string) string {
	parts := namePrefix.FindStringSubmatch(names[0])
	if parts == nil || slices.ContainsFunc(names, func(name string) bool { return !strings.HasPrefix(name, parts[1]+parts[2]) }) {
		return ""
	}
	return parts[1] + parts[2]
}
