// Package readiness compares all that an application's statements depend on in two shards, apart from its own rows,
// and gives a shard what it lacks. Package ddl reads the objects in schemas. This one adds the rest: settings, roles,
// extensions with their configuration, and the table of migrations.
package readiness

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/schema/ddl"
)

//go:embed facts.sql
var factsSQL string

// Shard is a database to read.
type Shard struct {
	Name   string
	DB     *pgxpool.Pool
	Layout *schema.Layout
	Cache  *ddl.Cache
}

// State is what a shard had at one time.
type State struct {
	Shard
	rules          config.Tables
	database, role string // quoted; the role is bucketshift's own
	version        int64
	definitions    *ddl.Definitions
	facts          []fact
	byID           map[string]fact
	tables         []*configTable
}

// Read takes one round trip if the definitions are in the cache, and one more if there are rows to compare.
// The first also carries the pipelines along, which may be sent more than once.
func Read(ctx context.Context, shard Shard, rules config.Tables, along ...*pipeline.Pipeline) (s *State, err error) {
	s = &State{Shard: shard}
	scope := shard.Layout.Common()
	var p pipeline.Pipeline
	p.Add(`SELECT quote_ident(current_database()), quote_ident(current_user), current_setting('server_version_num')::int / 10000`).
		Each(func(row pipeline.Row) { // it begins afresh, since the pipeline may be sent again
			*s = State{Shard: shard, rules: rules, database: string(row[0]), role: string(row[1]), version: row.Int(2), byID: map[string]fact{}}
		})
	p.Add(factsSQL, pipeline.Texts(scope.Schemas)).Scan(func(row pipeline.Row) error {
		var f fact
		err := json.Unmarshal(row[0], &f)
		s.facts, s.byID[f.ID] = append(s.facts, f), f
		return err
	})
	s.askTables(&p)
	for _, other := range along {
		p.Include(other)
	}
	definitions, err := shard.Cache.Read(ctx, shard.DB, scope, &p)
	if s.definitions = definitions; err == nil {
		err = s.readRows(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the settings and definitions of %s: %w", shard.Name, err)
	}
	return s, nil
}
