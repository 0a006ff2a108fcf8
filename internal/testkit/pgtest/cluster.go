package pgtest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
)

// Options describe a cluster.
type Options struct {
	Shards       []string
	Catalog      bool             // gives the catalog a server of its own, c.DB("catalog"); else the first shard holds it
	BucketColumn string           // by default "bucket"
	BucketBy     string           // "schema" or "tables", in place of a bucket column
	Config       string           // more TOML: keys first, then [tables.*]
	Settings     localpg.Settings // for every server
}

// Cluster is some shards and the configuration file that names them.
type Cluster struct {
	ConfigPath string

	t        testing.TB
	options  Options
	preamble string // TOML that Configure keeps
	dbs      map[string]*DB
	spares   map[string]*DB    // their standbys
	urls     map[string]string // as the configuration has them
}

const catalogName = "catalog"

// New returns empty shards. It does not run init.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := &Cluster{
		ConfigPath: filepath.Join(t.TempDir(), "bucketshift.toml"),
		t:          t, options: options, dbs: map[string]*DB{}, spares: map[string]*DB{}, urls: map[string]string{},
	}
	for i, name := range options.Shards {
		bin := ""
		if i > 0 {
			bin = os.Getenv("PGBIN_TARGET")
		}
		c.dbs[name] = newDB(t, bin, options.Settings)
	}
	if options.Catalog {
		c.dbs[catalogName] = NewDB(t, options.Settings)
	}
	for name, db := range c.dbs {
		c.urls[name] = db.URL
	}
	c.Configure(options.Config)
	return c
}

// Init runs init as the README does, so that tables with serial keys can move.
func (c *Cluster) Init(flags ...string) Result {
	c.t.Helper()
	return c.Must(append([]string{"init", "--interleave-sequences", "16"}, flags...)...)
}

// AddShard lists another shard in the configuration.
func (c *Cluster) AddShard(name string, db *DB) {
	c.t.Helper()
	c.dbs[name], c.options.Shards = db, append(slices.Clone(c.options.Shards), name)
	c.SetURL(name, db.URL)
}

// DB returns a shard by its name. "catalog" is whichever database holds the catalog.
func (c *Cluster) DB(name string) *DB {
	c.t.Helper()
	if name == catalogName && !c.options.Catalog {
		name = c.options.Shards[0]
	}
	db, ok := c.dbs[name]
	if !ok {
		c.t.Fatalf("the cluster has no shard %s", name)
	}
	return db
}

// ExecAll runs SQL on every shard.
func (c *Cluster) ExecAll(sql string, args ...any) {
	c.t.Helper()
	for _, name := range c.options.Shards {
		c.dbs[name].Exec(sql, args...)
	}
}

// Configure writes the configuration file again, with this in place of Options.Config.
func (c *Cluster) Configure(config string) {
	c.t.Helper()
	c.options.Config = config
	var text strings.Builder
	if c.options.BucketBy != "" {
		fmt.Fprintf(&text, "bucket_by = %q\n", c.options.BucketBy)
	} else {
		fmt.Fprintf(&text, "bucket_column = %q\n", cmp.Or(c.options.BucketColumn, "bucket"))
	}
	if c.options.Catalog {
		fmt.Fprintf(&text, "catalog = %q\n", c.urls[catalogName])
	}
	fmt.Fprintf(&text, "%s%s\n[shards]\n", c.preamble, config)
	for _, name := range c.options.Shards {
		fmt.Fprintf(&text, "%q = %q\n", name, c.urls[name])
	}
	must(c.t, os.WriteFile(c.ConfigPath, []byte(text.String()), 0o600))
}

// SetURL makes later commands reach a shard, or "catalog", by another URL: through a proxy, or as another role.
// The test's own connections and writers stay direct.
func (c *Cluster) SetURL(name, url string) {
	c.t.Helper()
	c.urls[name] = url
	c.Configure(c.options.Config)
}

// ConnectAs makes later commands reach every shard as this role.
func (c *Cluster) ConnectAs(role string) {
	c.t.Helper()
	for _, name := range c.options.Shards {
		c.SetURL(name, c.dbs[name].URL+"&user="+role)
	}
}

// AssertNoLeftovers fails the test if any shard has a replication slot or a publication.
func (c *Cluster) AssertNoLeftovers() {
	c.t.Helper()
	for _, name := range c.options.Shards {
		left := c.dbs[name].Query(`SELECT 'slot ' || slot_name FROM pg_replication_slots
			UNION ALL SELECT 'publication ' || pubname FROM pg_publication`)
		if len(left) > 0 {
			c.t.Errorf("left on %s: %s", name, strings.Join(left, ", "))
		}
	}
}
