package ddl

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/refusal"
)

// Obstacles says, all at once, why the scope cannot be made on the target. It changes nothing.
// otherBucket names the bucket, if any, of something outside the scope. Its table is "" for what is no table.
func Obstacles(ctx context.Context, source, target *pgxpool.Pool, scope Scope, sourceName, targetName string,
	otherBucket func(schema, table string) string,
) ([]*refusal.Refusal, error) {
	d, err := Read(ctx, source, scope)
	if err != nil {
		return nil, err
	}
	outsiders, err := readOutsiders(ctx, source, d)
	if err != nil {
		return nil, err
	}
	f := &findings{definitions: d, scope: scope, sourceName: sourceName, targetName: targetName, seen: map[string]bool{}}
	missing, err := lacking(ctx, target, f.checkOutsiders(outsiders, otherBucket))
	if err != nil {
		return nil, err
	}
	if f.source, err = readAbilities(ctx, source, d, false); err != nil {
		return nil, err
	}
	if f.target, err = readAbilities(ctx, target, d, scope.All || len(missing) > 0); err != nil {
		return nil, err
	}
	for _, o := range d.Objects {
		f.checkObject(o)
		f.checkRoles(o)
	}
	for _, o := range missing {
		f.reportMissing(o)
	}
	if scope.All && f.source.LargeObjects {
		f.add("large objects", problem("%s has large objects, which logical decoding does not carry", sourceName).
			Then("store them in bytea columns with lo_get(), and remove them with lo_unlink()"))
	}
	return f.found, nil
}

type findings struct {
	definitions            *Definitions
	scope                  Scope
	sourceName, targetName string
	source, target         abilities

	found []*refusal.Refusal
	seen  map[string]bool
}

// add reports each cause once.
func (f *findings) add(cause string, r *refusal.Refusal) {
	if !f.seen[cause] {
		f.seen[cause], f.found = true, append(f.found, r)
	}
}

func problem(format string, args ...any) *refusal.Refusal {
	return refusal.New(refusal.Refused, "%s", refusal.Printable(fmt.Sprintf(format, args...)))
}

// fix adds a problem whose remedy is SQL.
func (f *findings) fix(r *refusal.Refusal, shard, format string, args ...any) {
	statement := fmt.Sprintf(format, args...)
	f.add(statement, r.Then("on %s, run: %s;", shard, refusal.Printable(statement)))
}

// checkOutsiders reports the ties that a move would cut, and returns what the target must have.
func (f *findings) checkOutsiders(outsiders []*outsider, otherBucket func(schema, table string) string) (wanted []*outsider) {
	for _, o := range outsiders {
		bucket := ""
		if otherBucket != nil && o.Schema != "" && o.Extension == "" && !f.scope.All && !slices.Contains(f.scope.Schemas, o.Schema) {
			bucket = otherBucket(o.Schema, o.Table)
		}
		switch {
		case slices.Contains(f.definitions.unsupported, o.Address),
			o.dependsOn != nil && o.Extension == "" && slices.Contains([]string{"cast", "transform", "event trigger"}, o.Type):
			f.add(o.Address, cannotCreate(o.String(), "a kind of object"))
		case o.dependsOn != nil && o.DropForeignKey != "":
			f.fix(problem("the foreign key %s, of a table %s, refers to %s, which would move away from it",
				o.Identity, outsideOr(bucket), o.dependsOn.root()), f.sourceName, "%s", o.DropForeignKey)
		case bucket != "" && o.neededBy != nil && o.neededBy.Kind == ForeignKey:
			f.fix(problem("%s refers to %s.%s of the bucket %s, but buckets move separately", o.neededBy, o.Schema, o.Table, bucket),
				f.sourceName, "%s", o.neededBy.def.Drop)
		case bucket != "" && o.neededBy != nil:
			f.add(o.Address, problem("%s depends on %s of the bucket %s, but buckets move separately", o.neededBy, o, bucket).
				Then("give this bucket its own copy of that object, or put the object outside every bucket"))
		case bucket != "":
			f.add(o.Address, problem("%s of the bucket %s depends on %s, but buckets move separately", o, bucket, o.dependsOn).
				Then("give that bucket its own copy of this object, or put the object outside every bucket"))
		case o.neededBy != nil && o.Type != "index" && o.Type != "table constraint": // any equal key will do, whatever its name
			wanted = append(wanted, o)
		}
	}
	return wanted
}

func outsideOr(bucket string) string {
	if bucket == "" {
		return "outside the bucket"
	}
	return "of the bucket " + bucket
}

func (f *findings) checkObject(o *Object) {
	_, installed := f.target.Installed[o.def.Name]
	_, schemaExists := f.target.Creators[o.def.Name]
	switch {
	case o.def.Unsupported != "":
		f.add(o.ID, cannotCreate(o.ID, o.def.Unsupported))
	case o.def.Fires:
		f.fix(problem("%s would fire for every row that a move writes, and not for the application alone", o.def.Name), f.sourceName, "%s", o.def.Drop)
	case o.def.Requires > f.target.Version:
		f.add(o.ID, problem("%s needs PostgreSQL %d, and %s runs %d", o, o.def.Requires, f.targetName, f.target.Version).
			Then("move to a shard of version %d or later, or define it as version %d allows", o.def.Requires, f.target.Version))
	case o.def.OutsideChild != "" || o.def.OutsideParent != "":
		f.add(o.ID, problem("%s and %s are parent and child, but only the first is in the bucket", o, cmp.Or(o.def.OutsideChild, o.def.OutsideParent)).
			Then("put both in one bucket, or separate them with ALTER TABLE's DETACH PARTITION or NO INHERIT"))
	case o.Kind == Extension && !installed:
		trusted, available := f.target.trusted[o.def.Name]
		if mayCreate := f.target.Superuser || trusted && f.target.CreatesSchemas; !available || !mayCreate {
			f.reportExtension(o.def.Name, f.source.Installed[o.def.Name], "the database")
		}
	case o.Kind == Schema && !schemaExists && !f.target.CreatesSchemas:
		f.fix(problem("the role %s may not create %s on %s", f.target.Role, o, f.targetName),
			f.targetName, "GRANT CREATE ON DATABASE %s TO %s", f.target.Database, f.target.Role)
	}
}

func (f *findings) checkRoles(o *Object) {
	creators, schemaExists := f.target.Creators[o.def.Schema]
	if o.shared() {
		if _, exists := f.target.Creators[o.root().def.Name]; exists {
			return // nothing is done to it
		}
	}
	for _, role := range o.def.Roles {
		actsAs, exists := f.target.Roles[role]
		if !exists {
			f.fix(problem("%s lacks the role %s, which is named by the %s. Give it the attributes, memberships and password that it has on %s",
				f.targetName, role, o, f.sourceName), f.targetName, "CREATE ROLE %s", role)
		}
		// An owner or a grantor is the last of the roles.
		mustActAs := o.Kind.in(Owner, Privileges, DefaultPrivileges) && role == o.def.Roles[len(o.def.Roles)-1]
		if mustActAs && !actsAs && !f.target.Superuser && role != "pg_database_owner" {
			f.fix(problem("the role %s on %s may not act as %s, for the %s", f.target.Role, f.targetName, role, o),
				f.targetName, "GRANT %s TO %s", role, f.target.Role)
		}
	}
	if o.def.Schema == "" || f.target.Superuser {
		return
	}
	// Only a superuser may give an object to a role that may not create it. A schema gets the source's privileges,
	// unless it is one that is left alone.
	owner, shard := o.def.Roles[0], f.targetName
	if !schemaExists || f.scope.All || slices.ContainsFunc(o.root().needs, func(s *Object) bool { return s.Kind == Schema && !s.def.Shared }) {
		creators, shard = f.source.Creators[o.def.Schema], f.sourceName
	}
	if !slices.Contains(creators, owner) {
		f.fix(problem("the role %s on %s cannot make %s the %s, since that role may not create in its schema", f.target.Role, f.targetName, owner, o),
			shard, "GRANT CREATE ON SCHEMA %s TO %s", o.def.Schema, owner)
	}
}

func (f *findings) reportMissing(o *outsider) {
	schema, installed := f.target.Installed[o.Extension]
	switch {
	case o.hidden:
		f.fix(problem("the role %s on %s may not use %s, which %s needs", f.target.Role, f.targetName, o, o.neededBy),
			f.targetName, "GRANT USAGE ON SCHEMA %s TO %s", o.QuotedSchema, f.target.Role)
	case o.Extension == "" && o.Schema == "":
		f.add(o.Address, problem("%s lacks %s, which %s needs", f.targetName, o, o.neededBy).
			Then("create it on %s as it is on %s", f.targetName, f.sourceName))
	case o.Extension == "":
		f.add(o.Address, problem("%s lacks %s, which %s needs", f.targetName, o, o.neededBy).Then("bucketshift init --copy-schema"))
	case !installed && f.scope.All: // the extension is an object of the scope
	case !installed:
		f.reportExtension(o.Extension, o.ExtensionSchema, o.neededBy.ID)
	case schema != o.ExtensionSchema:
		f.fix(problem("%s has the extension %s in the schema %s, and %s needs it in %s", f.targetName, o.Extension, schema, o.neededBy, o.ExtensionSchema),
			f.targetName, "CREATE SCHEMA IF NOT EXISTS %s; ALTER EXTENSION %s SET SCHEMA %[1]s", o.ExtensionSchema, o.Extension)
	default:
		f.fix(problem("the extension %s on %s lacks %s, which %s needs", o.Extension, f.targetName, o, o.neededBy),
			f.targetName, "ALTER EXTENSION %s UPDATE", o.Extension)
	}
}

func (f *findings) reportExtension(name, schema, neededBy string) {
	r := problem("%s lacks the extension %s, which %s needs", f.targetName, name, neededBy)
	if _, available := f.target.trusted[name]; !available {
		r.Problem += ". Install its package on that server first"
	}
	prefix := ""
	if schema != "public" && schema != "pg_catalog" {
		prefix = "CREATE SCHEMA IF NOT EXISTS " + schema + "; "
	}
	f.fix(r, f.targetName, "%sCREATE EXTENSION IF NOT EXISTS %s WITH SCHEMA %s CASCADE", prefix, name, schema)
}
