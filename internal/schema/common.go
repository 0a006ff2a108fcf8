package schema

import (
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/schema/ddl"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Common is the scope of the definitions that every shard needs. It has no tenant's schema, and none of TimescaleDB's tables.
func (l *Layout) Common() (scope ddl.Scope) {
	if scope.All = l.rules.By != keyspace.BySchema; !scope.All {
		scope.Schemas = slices.DeleteFunc(slices.Clone(l.outside), func(name string) bool {
			return strings.HasPrefix(name, "pg_") || name == "information_schema" || name == "bucketshift"
		})
	}
	for _, t := range l.tables {
		if l.IsHypertable(t) || t.ofTimescale() {
			scope.Except = append(scope.Except, t.ID())
		}
	}
	return scope
}

// Schemas lists the schemas that have a table.
func (l *Layout) Schemas() []string {
	return seq.Distinct(seq.Map(l.tables, func(t *Table) string { return t.Name.Schema }))
}

// migrationKeys has, by the name of a framework's table of migrations, the columns that tell which migration a row is.
var migrationKeys = map[string][]string{
	"schema_migrations": {"version"}, "ar_internal_metadata": {"key"}, "django_migrations": {"app", "name"},
	"alembic_version": {"version_num"}, "_prisma_migrations": {"migration_name"}, "flyway_schema_history": {"script"},
	"goose_db_version": {"version_id"}, "knex_migrations": {"name"}, "databasechangelog": {"id", "author", "filename"},
	"__efmigrationshistory": {"MigrationId"}, "atlas_schema_revisions": {"version"}, "sequelizemeta": {"name"},
	"migrations": {"migration"}, "_sqlx_migrations": {"version"}, "__diesel_schema_migrations": {"version"},
	"__drizzle_migrations": {"hash"}, "data_migrations": {"version"}, "pgmigrations": {"name"}, "doctrine_migration_versions": {"version"},
}

// NamesMigrations reports whether a framework's table of migrations has this name.
func NamesMigrations(table string) bool { return migrationKeys[strings.ToLower(table)] != nil }

// MigrationKey returns nil unless t is a framework's record of the migrations that a shard has had.
func (t *Table) MigrationKey() []string {
	key := migrationKeys[strings.ToLower(t.Name.Object)]
	if slices.Contains(t.Named(key), nil) {
		return nil
	}
	return key
}
