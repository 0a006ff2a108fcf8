package readiness

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema/ddl"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Obstacle is why Copy cannot bring something. Its remedy is SQL for a superuser on the target, or a comment.
type Obstacle struct{ Problem, Remedy string }

// findObstacles looks for what would leave objects with the wrong owner, or fail most of them. It changes nothing.
// If there are any it adds the others that it can tell, so that one refusal has them all.
func (c *copier) findObstacles(ctx context.Context) (obstacles []Obstacle, err error) {
	var owners, absent []string
	var missing []Difference // extensions
	var likely []Obstacle
	for _, d := range c.differences {
		switch fact := c.model.byID[d.ID]; {
		case d.migrations && d.stage == byHand:
			obstacles = append(obstacles, Obstacle{"it is behind on migrations: " + d.ID + d.Detail, d.Remedy})
		case fact.Kind == "role" && !d.Otherwise:
			obstacles = append(obstacles, Obstacle{d.ID + " does not exist", d.Remedy})
			absent = append(absent, fact.Roles[0])
		case fact.Kind == "role" || fact.Kind == "membership":
			likely = append(likely, Obstacle{d.ID + " differs from that on " + c.model.Name, d.Remedy})
		case d.stage == extensions && !fact.Minor:
			missing = append(missing, d)
		case d.object != nil && d.object.Kind == ddl.Owner && d.object.RootMissing && !slices.Contains(owners, d.roles[0]):
			owners = append(owners, d.roles[0])
		}
	}
	names := seq.Map(missing, func(d Difference) string { return strings.TrimPrefix(d.ID, "extension ") })
	var p pipeline.Pipeline
	p.Once(`
		SELECT owner, to_regrole(owner) IS NULL FROM unnest($1::text[]) owner
		 WHERE NOT coalesce(pg_has_role(to_regrole(owner), 'USAGE'), current_setting('is_superuser')::bool AND owner = ANY ($2::text[]))`,
		pipeline.Texts(owners), pipeline.Texts(absent)).Each(func(row pipeline.Row) {
		owner := string(row[0])
		if row.Bool(1) && !slices.Contains(absent, owner) { // the model's first superuser, or bucketshift's role there
			obstacles = append(obstacles, Obstacle{"role " + owner + " does not exist", "CREATE ROLE " + owner + ";"})
		}
		obstacles = append(obstacles, Obstacle{"the role may not create objects for their owner " + owner, fmt.Sprintf("GRANT %s TO %s;", owner, c.target.role)})
	})
	p.Once(`
		SELECT n - 1, v.name IS NULL, v.superuser AND NOT v.trusted AND NOT current_setting('is_superuser')::bool
		  FROM unnest($1::text[]) WITH ORDINALITY wanted(quoted, n)
		  LEFT JOIN (pg_available_extensions e JOIN pg_available_extension_versions v ON (v.name, v.version) = (e.name, e.default_version))
		    ON quote_ident(e.name) = quoted ORDER BY n`, pipeline.Texts(names)).Each(func(row pipeline.Row) {
		switch d := missing[row.Int(0)]; {
		case row.Bool(1):
			obstacles = append(obstacles, Obstacle{"the server has no files of " + d.ID, "-- install the package of " + d.ID + " on the server"})
		case row.Bool(2): // a managed server may allow it all the same
			likely = append(likely, Obstacle{"only a superuser may create " + d.ID, c.withSchema(d)})
		}
	})
	if err := p.To(ctx, c.target.DB); err != nil {
		return nil, err
	}
	for _, s := range []*State{c.model, c.target} {
		for _, cause := range s.Unreadable() {
			obstacles = append(obstacles, Obstacle{"on " + s.Name + ", " + cause.Problem, "-- on " + s.Name + ": " + cause.Remedy})
		}
	}
	if obstacles == nil {
		return nil, nil
	}
	closed, err := c.closedSchemas(ctx)
	return slices.Concat(obstacles, likely, closed, c.impossible()), err
}

// closedSchemas finds the target's schemas in which the owner of a missing table may not create it. Only a superuser
// can give a role a table there. Since PostgreSQL 15, public is open to the owner of the database alone.
func (c *copier) closedSchemas(ctx context.Context) (obstacles []Obstacle, err error) {
	var tables, owners []string
	for _, d := range c.differences {
		if o := d.object; o != nil && o.Kind == ddl.Owner && o.RootMissing && o.Root.Kind == ddl.Table {
			tables, owners = append(tables, o.Root.Table), append(owners, d.roles[0])
		}
	}
	var modelOwner string
	if err := c.model.DB.QueryRow(ctx, `SELECT datdba::regrole::text FROM pg_database WHERE datname = current_database()`).Scan(&modelOwner); err != nil {
		return nil, err
	}
	var p pipeline.Pipeline
	p.Once(`
		SELECT DISTINCT owner, quote_ident(nspname), nspowner::regrole::text = 'pg_database_owner'
		  FROM unnest($1::text[], $2::text[]) missing(name, owner) JOIN pg_namespace n ON nspname = (parse_ident(name))[1]
		 WHERE NOT current_setting('is_superuser')::bool
		   AND NOT coalesce(has_schema_privilege(to_regrole(owner)::oid, n.oid, 'CREATE'), has_schema_privilege('public', n.oid, 'CREATE'))
		 ORDER BY 1, 2`, pipeline.Texts(tables), pipeline.Texts(owners)).Each(func(row pipeline.Row) {
		owner, schema := string(row[0]), string(row[1])
		problem := fmt.Sprintf("role %s, which owns tables, may not create them in schema %s", owner, schema)
		remedy := fmt.Sprintf("GRANT USAGE, CREATE ON SCHEMA %s TO %s;", schema, owner)
		if row.Bool(2) && owner == modelOwner {
			problem += ", since it does not own the database as it does on " + c.model.Name
			remedy = fmt.Sprintf("ALTER DATABASE %s OWNER TO %s;", c.target.database, owner)
		}
		obstacles = append(obstacles, Obstacle{problem, remedy})
	})
	err = p.To(ctx, c.target.DB)
	return obstacles, err
}

// withSchema is the remedy for a missing extension, whose schema may be missing too.
func (c *copier) withSchema(extension Difference) string {
	var remedies []string
	for _, d := range c.differences {
		if d.stage == schemas && d.object.RootMissing && d.object.Root.ID == "schema "+c.model.byID[extension.ID].Value {
			remedies = append(remedies, strings.Replace(d.Remedy, "CREATE SCHEMA ", "CREATE SCHEMA IF NOT EXISTS ", 1))
		}
	}
	return strings.Join(append(remedies, extension.Remedy), "\n")
}

// impossible lists what is missing, and is of a kind that only a person can create.
func (c *copier) impossible() (obstacles []Obstacle) {
	for _, d := range c.differences {
		isRole := slices.Contains([]string{"role", "membership"}, c.model.byID[d.ID].Kind)
		if d.stage == byHand && !d.Otherwise && !d.migrations && !isRole && (d.object == nil && d.Weight == Blocking || d.object != nil && d.object.Impossible != "" && d.Weight != Harmless) {
			obstacles = append(obstacles, Obstacle{"bucketshift cannot create " + d.ID + strings.TrimSuffix(d.Detail, ","), d.Remedy})
		}
	}
	return obstacles
}

// refusals lists the errors that the server has returned, except for objects whose absence would not refuse a move.
func (c *copier) refusals() (obstacles []Obstacle) {
	for _, d := range c.differences {
		answer := c.refused[d.ID]
		if answer == nil || d.Weight != Blocking && !c.isTablePart(d) {
			continue
		}
		remedy := d.Remedy
		if answer.Code != pg.InsufficientPrivilege {
			remedy = "-- once that cause is gone, this must work:\n" + remedy
		}
		obstacles = append(obstacles, Obstacle{fmt.Sprintf("cannot bring %s: %s", d.ID, answer.Message), remedy})
	}
	return obstacles
}

// isTablePart reports whether a difference is Harmless only because another check names the whole table as missing.
func (c *copier) isTablePart(d Difference) bool {
	if d.object == nil || d.object.Kind != ddl.Table {
		return false
	}
	t := c.model.Layout.Table(d.object.Table)
	return t != nil && !t.IsPartition
}
