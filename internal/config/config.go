// Package config reads bucketshift.toml.
package config

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Config is a checked configuration, with its defaults filled in.
type Config struct {
	Path             string
	Shards           []Server // in the file's order
	Catalog          *Server  // nil when a shard holds it
	DefaultShard     string
	Tables           Tables
	MaxPause         time.Duration
	KeepSource       time.Duration
	MaxRetainedWAL   int64 // bytes
	MaxCopyRate      int64 // bytes a second; 0 is no limit
	CopyWorkers      int
	WorkersChosen    bool // the file sets copy_workers
	ChunkRows        int64
	MaxMovesPerShard int
	NoVirtualColumns bool                 // no migration adds a virtual generated column during a move
	Placement        map[string]Placement // by shard
	Pinned, Isolated []string             // buckets, as the user spelled them
	Auto             *Auto                // nil when it is off
	Hooks            Hooks
	Proxy            Proxy
	Slots            map[string]Sees // by the name of a logical slot that is not bucketshift's
}

// Server is a database to connect to.
type Server struct {
	Name string
	Conn *pgx.ConnConfig
	URL  Secret
	// Direct says that each connection is a session of its own, although a proxy may make it look like a pooler's.
	Direct bool
	// Standby is where a shard's bulk reads may go, or nil.
	Standby *Server
}

// Secret is text that may hold a password, and so does not print.
type Secret string

func (Secret) String() string { return "(hidden)" }

// Tables says which tables move.
type Tables struct {
	By            keyspace.By
	BucketColumns []string
	Schemas       []Pattern            // nil for every schema that may be a bucket
	Buckets       map[string][]Pattern // the tables of each
	VersionColumn string
	Rules         map[string]Rule // by the table's name as the user wrote it

	mayDiffer []*regexp.Regexp
}

// MaxCopyWorkers bounds the connections that one move opens for its copy.
const MaxCopyWorkers = 32

// ShardNames lists the shards in the file's order.
func (c *Config) ShardNames() []string {
	return seq.Map(c.Shards, func(s Server) string { return s.Name })
}

// Shard finds a shard, or refuses its name.
func (c *Config) Shard(name string) (Server, error) {
	if i := slices.IndexFunc(c.Shards, func(s Server) bool { return s.Name == name }); i >= 0 {
		return c.Shards[i], nil
	}
	return Server{}, refusal.New(refusal.Usage, "unknown shard %s", refusal.Arg(name)).
		Then("use one of %s, or add it under [shards] in %s", strings.Join(c.ShardNames(), ", "), c.Path)
}
