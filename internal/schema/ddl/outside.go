package ddl

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// outsider is a row of outside.sql: an object of the source that is not among the scope's definitions.
type outsider struct {
	Address, Type, Identity string
	Schema, Table           string // not quoted
	QuotedSchema            string `json:"quoted_schema"`
	Relation                string // the address of the table or view that it is or hangs on
	Extension               string // quoted, if it belongs to one
	ExtensionSchema         string `json:"extension_schema"`
	DropForeignKey          string `json:"drop_foreign_key"`
	Names, Arguments        string // for pg_get_object_address

	hidden              bool    // the target's role may not look into its schema
	neededBy, dependsOn *Object // one of the scope's objects, if there is any
}

func (o *outsider) String() string { return o.Type + " " + o.Identity }

// ask runs queries as Read does.
func ask(ctx context.Context, db *pgxpool.Pool, queries func(tx *pipeline.Tx) error) error {
	return retry.While(ctx, lockPatience, lockTimeout, func() error {
		return pipeline.Transact(ctx, db, pipeline.Opening{SQL: readSettings}, queries)
	})
}

// readOutsiders returns what the definitions need, what depends on them, and what their schemas hold besides.
func readOutsiders(ctx context.Context, db *pgxpool.Pool, d *Definitions) (outsiders []*outsider, err error) {
	neededBy, dependsOn := map[string]*Object{}, map[string]*Object{}
	for _, o := range d.Objects {
		for _, address := range o.outside {
			if neededBy[address] == nil {
				neededBy[address] = o
			}
		}
	}
	var inside []string
	for address, o := range d.byAddress {
		if !o.Kind.in(Schema, Extension) {
			inside = append(inside, address)
		}
	}
	err = ask(ctx, db, func(tx *pipeline.Tx) error {
		outsiders = nil
		tx.Add(sqlFile("dependents"), pipeline.Texts(inside)).
			Each(func(row pipeline.Row) { dependsOn[string(row[0])] = d.byAddress[string(row[1])] })
		if err := tx.Flush(ctx); err != nil {
			return err
		}
		addresses := slices.Concat(d.unsupported, slices.Collect(maps.Keys(neededBy)), slices.Collect(maps.Keys(dependsOn)))
		tx.Add(asJSON(sqlFile("outside")), pipeline.Texts(seq.Distinct(addresses))).Scan(func(row pipeline.Row) error {
			o := &outsider{}
			err := json.Unmarshal(row[0], o)
			// What hangs on a table of the scope and is no object, such as an inherited check, comes by itself.
			if o.neededBy, o.dependsOn = neededBy[o.Address], dependsOn[o.Address]; d.byAddress[o.Relation] == nil {
				outsiders = append(outsiders, o)
			}
			return err
		})
		return nil
	})
	return outsiders, err
}

// lacking returns the objects that a database does not have. The server's one way to find any kind of object by name
// fails if there is none, so each that is missing costs a round trip.
func lacking(ctx context.Context, db *pgxpool.Pool, wanted []*outsider) (missing []*outsider, err error) {
	for len(wanted) > 0 {
		batch := wanted[:min(len(wanted), 10*batchSize)] // each takes a lock
		err := ask(ctx, db, func(tx *pipeline.Tx) error {
			for _, o := range batch {
				kind := strings.Replace(o.Type, "composite type", "type", 1)
				tx.Add("SELECT pg_get_object_address($1, $2::text[], $3::text[])",
					pipeline.Text(kind), pipeline.Text(o.Names), pipeline.Text(o.Arguments)).About(o)
			}
			return nil
		})
		failure, named := errors.AsType[*pipeline.Failure](err)
		switch code := pg.Code(err); {
		case err == nil:
			wanted = wanted[len(batch):]
		case named && (pg.Undefined(err) || code == pg.UndefinedObject || code == "3F000" || code == "42809" || code == pg.InsufficientPrivilege):
			i := slices.IndexFunc(wanted, func(o *outsider) bool { return failure.Subject == o })
			wanted[i].hidden = code == pg.InsufficientPrivilege
			missing, wanted = append(missing, wanted[i]), wanted[i+1:]
		default:
			return nil, err
		}
	}
	return missing, nil
}

// abilities is the row of abilities.sql. All names are quoted.
type abilities struct {
	Role, Database string
	Superuser      bool
	Version        int
	CreatesSchemas bool                `json:"creates_schemas"`
	LargeObjects   bool                `json:"large_objects"`
	Roles          map[string]bool     // those that exist, and whether the session may act as each
	Creators       map[string][]string // the schemas that exist, and the roles that may create in each
	Installed      map[string]string   // the extensions, and their schemas
	trusted        map[string]bool     // the extensions that are available, and whether they need no superuser
}

func readAbilities(ctx context.Context, db *pgxpool.Pool, d *Definitions, withExtensions bool) (abilities, error) {
	var schemas []string
	for _, o := range d.Objects {
		if o.def.Schema != "" {
			schemas = append(schemas, o.def.Schema)
		} else if o.Kind == Schema {
			schemas = append(schemas, o.def.Name)
		}
	}
	a := abilities{trusted: map[string]bool{}}
	err := ask(ctx, db, func(tx *pipeline.Tx) error {
		tx.Add(asJSON(sqlFile("abilities")), pipeline.Texts(d.Roles()), pipeline.Texts(seq.Distinct(schemas))).
			Scan(func(row pipeline.Row) error { return json.Unmarshal(row[0], &a) })
		if withExtensions { // this reads every control file
			tx.Add(`SELECT quote_ident(name), trusted OR NOT superuser
			          FROM pg_available_extensions JOIN pg_available_extension_versions USING (name)
			         WHERE version = default_version`).
				Each(func(row pipeline.Row) { a.trusted[string(row[0])] = row.Bool(1) })
		}
		return nil
	})
	return a, err
}
