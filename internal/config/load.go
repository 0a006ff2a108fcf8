package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/bucketshift/bucketshift/internal/refusal"
)

// MaxFileBytes is the most that a configuration file may have.
const MaxFileBytes = 1 << 20

// file is the TOML as written. The tags are the list of known keys. make docs copies the comment above each field,
// here and in the types of the sections, into docs/reference/configuration.md.
type file struct {
	// The column that holds a row's bucket. Every table that has one of these columns moves. Required, unless buckets are whole tables.
	BucketColumn any `toml:"bucket_column" takes:"text or list"`
	// What a bucket is: one `"value"` of the column, a `"range"` or `"hash"` interval of it, a `"schema"`, or some `"tables"`.
	BucketBy string `toml:"bucket_by"`
	// With `bucket_by = "schema"`, the tenants' schemas, such as `"tenant_*"`. Otherwise all but `public` and those of extensions.
	Schemas any `toml:"schemas" takes:"text or list"`
	// The URL of the database that stores moves and routes. Otherwise the shard that was listed first at the first `init`.
	Catalog string `toml:"catalog"`
	// The URLs lead through a proxy that gives each connection its own session, as Neon's direct endpoint does. Never set it for a pooler.
	Direct bool `toml:"direct"`
	// The shard that owns every value or schema that is not registered yet. Run `init` after changing it.
	DefaultShard string `toml:"default_shard"`
	// An integer, numeric or timestamp column. An update that would lower it is checked against the source, and `verify` shows it.
	VersionColumn string `toml:"version_column"`
	// The longest that a cutover makes writers wait, plus one commit; 1ms to 1m. A slower cutover backs off and retries.
	MaxPause Duration `toml:"max_pause"`
	// How long the old copy stays on the source after a cutover.
	KeepSource Duration `toml:"keep_source"`
	// A move whose slot retains more WAL is cancelled. At least 1MB.
	MaxRetainedWAL Bytes `toml:"max_retained_wal"`
	// The most to copy per second. Otherwise there is no limit.
	MaxCopyRate Bytes `toml:"max_copy_rate"`
	// Connections that copy and compare at once; 1 to 32. Unless it is set, chunks of 2MB or more go one at a time.
	CopyWorkers int `toml:"copy_workers"`
	// Rows to copy in one transaction; up to 10,000,000.
	ChunkRows int64 `toml:"chunk_rows"`
	// Queued moves wait while a shard has this many in progress; 1 to 64. `move` without --detach counts, but never waits.
	MaxMovesPerShard int `toml:"max_moves_per_shard"`
	// Objects that are meant to differ between shards, named as `check` prints them, such as `"setting app.*"`.
	MayDiffer any `toml:"may_differ" takes:"text or list"`
	// Promises that no migration adds a virtual generated column during a move. On PostgreSQL 18, a role that is not
	// a superuser needs it to move a table with `REPLICA IDENTITY FULL`.
	NoVirtualColumns bool `toml:"no_virtual_columns"`
	// Buckets that a plan never moves.
	Pinned any `toml:"pinned" takes:"bucket or list"`
	// Buckets that a plan gives a shard of their own.
	Isolated any `toml:"isolated" takes:"bucket or list"`

	// Each line is `NAME = "URL"`, with a libpq URL or `key=value` string that leads to the primary, not through a pooler.
	// `PG*` variables, `.pgpass` and `${VARIABLE}` work; a variable for the password may hold any characters.
	// A shard keeps the name that it had at its first `init`.
	Shards map[string]string `toml:"shards"`
	// Each line is `SHARD = "URL"`, and names a standby from which moves read that shard's rows.
	Standbys map[string]string `toml:"standbys"`
	// With `bucket_by = "tables"`, each line lists a bucket's tables: `billing = ["invoices", "billing.*"]`.
	// Without it there is one bucket, `all`.
	Buckets map[string]any `toml:"buckets"`
	// A table that has rows and no bucket column needs one of these rules. Only `shared = "where_null"` combines with
	// bucket_column. Write `[tables."sales.orders"]`; `public.` may be left out. Quote a name that contains a dot
	// as in SQL: `[tables.'"Sales.EU"."orders"']`.
	Tables map[string]writtenRule `toml:"tables"`
	// What a plan may put on shard NAME.
	Placement map[string]Placement `toml:"placement"`
	// What `serve` does by itself. It is off unless split_above or `rebalance` is set.
	Auto Auto `toml:"auto"`
	// Programs that run around each attempt at a cutover. Each is a list of the program and its arguments; no shell reads it.
	Hooks writtenHooks `toml:"hooks"`
	// Each logical replication slot that is not bucketshift's needs such a section.
	Slots map[string]writtenSlot `toml:"slots"`
	// Only `bucketshift proxy` reads these.
	Proxy Proxy `toml:"proxy"`
}

// defaults has the value of each key that a file leaves out.
var defaults = file{
	BucketBy: "value", MaxPause: Duration(500 * time.Millisecond), KeepSource: Duration(30 * time.Minute), MaxRetainedWAL: 10 << 30,
	CopyWorkers: 4, ChunkRows: 50_000, MaxMovesPerShard: 2,
	Auto:  Auto{Every: Duration(5 * time.Minute), By: "size"},
	Hooks: writtenHooks{Timeout: Duration(30 * time.Second)},
	Proxy: Proxy{Listen: DefaultProxyAddress, MaxWait: Duration(30 * time.Second), MaxConnections: 10_000},
}

// Load reads the file at path, else at $BUCKETSHIFT_CONFIG, else ./bucketshift.toml.
func Load(path string) (*Config, error) {
	path = cmp.Or(path, os.Getenv("BUCKETSHIFT_CONFIG"), "bucketshift.toml")
	text, err := ReadText(path, MaxFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, refusal.New(refusal.Usage, "there is no configuration file %s", path).
			Then("name one with --config, or write it:\n" + `bucket_column = "tenant_id"` + "\n[shards]\n" +
				`s0 = "postgres://dba@db0/app"` + "\n" + `s1 = "postgres://dba@db1/app"`)
	}
	if err != nil {
		return nil, refusal.New(refusal.Usage, "cannot read the configuration: %v", err).Then("name a readable TOML file with --config")
	}
	return Parse(path, text)
}

// ReadText reads a file that a person saved: UTF-8 or UTF-16, with any kind of line ending.
func ReadText(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return DecodeText(f, path, limit)
}

// DecodeText is ReadText for what is open already.
func DecodeText(in io.Reader, path string, limit int64) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(text)) > limit {
		return nil, fmt.Errorf("%s is larger than %s", path, Bytes(limit))
	}
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(text, []byte("\r"), []byte("\n")), nil
}

// Parse checks the text of a configuration file.
func Parse(path string, text []byte) (*Config, error) {
	f, doc := defaults, scan(path, text)
	if err := doc.decode(&f); err != nil {
		return nil, err
	}
	c := &Config{
		Path: path, DefaultShard: f.DefaultShard, MaxPause: time.Duration(f.MaxPause), KeepSource: time.Duration(f.KeepSource),
		MaxRetainedWAL: int64(f.MaxRetainedWAL), MaxCopyRate: int64(f.MaxCopyRate),
		CopyWorkers: f.CopyWorkers, WorkersChosen: doc.lineOf("copy_workers") > 0,
		ChunkRows: f.ChunkRows, MaxMovesPerShard: f.MaxMovesPerShard, NoVirtualColumns: f.NoVirtualColumns,
		Tables: Tables{BucketColumns: names(f.BucketColumn), VersionColumn: f.VersionColumn, Rules: map[string]Rule{}},
		Slots:  map[string]Sees{},
	}
	// The others check names against the shards, so the servers come first.
	err := cmp.Or(c.addServers(doc, f), c.addSpace(doc, f), c.checkValues(doc), c.addRules(doc, f), c.addPlacement(doc, f),
		c.addWhole(doc, f), c.addMayDiffer(doc, f), c.addSlots(doc, f), c.addHooks(doc, f.Hooks), c.addProxy(doc, f.Proxy))
	if err != nil {
		return nil, err
	}
	return c, nil
}

// names returns nil unless value is a name or a list of names.
func names(value any) []string {
	var out []string
	for _, item := range listed(value) {
		name, _ := item.(string)
		if name == "" {
			return nil
		}
		out = append(out, name)
	}
	return out
}

var namePattern = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.-]*$`)

// validName counts the length itself, since compiling a counted repeat of those classes would slow every start by 2 ms.
func validName(name string) bool {
	return namePattern.MatchString(name) && utf8.RuneCountInString(name) <= 63
}

func (c *Config) addServers(doc *document, f file) error {
	for _, name := range doc.shardOrder() {
		if !validName(name) {
			return doc.refuse("shards", name).because("%q is not a valid name for a shard", name).
				Then("use up to 63 letters, digits, dots, dashes and underscores")
		}
		server, err := parseServer(name, f.Shards[name], f.Direct, doc.refuse("shards", name))
		if err != nil {
			return err
		}
		c.Shards = append(c.Shards, server)
	}
	if len(c.Shards) == 0 {
		return doc.refuse("shards").because("no shard is listed").Then("add:\n[shards]\n" + `s0 = "postgres://dba@db0/app"`)
	}
	if f.Catalog != "" {
		server, err := parseServer("catalog", f.Catalog, f.Direct, doc.refuse("catalog"))
		if err != nil {
			return err
		}
		c.Catalog = &server
	}
	return c.addStandbys(doc, f)
}

// requirement is what the value of a key must be, and whether it is.
type requirement struct {
	key    string
	ok     bool
	wanted string
}

func (c *Config) checkValues(doc *document) error {
	for _, check := range []requirement{
		{"bucket_column", len(c.Tables.BucketColumns) > 0 || c.Tables.By.WholeTables(), `a column's name or a list of names, such as bucket_column = "tenant_id"`},
		{"default_shard", c.DefaultShard == "" || slices.Contains(c.ShardNames(), c.DefaultShard), "one of " + strings.Join(c.ShardNames(), ", ")},
		{"max_pause", c.MaxPause >= ShortestPause && c.MaxPause <= LongestPause, `a time from "1ms" to "1m"`},
		{"max_retained_wal", c.MaxRetainedWAL >= 1<<20, `a size of at least "1MB"`},
		{"copy_workers", c.CopyWorkers >= 1 && c.CopyWorkers <= MaxCopyWorkers, fmt.Sprintf("a number from 1 to %d", MaxCopyWorkers)},
		{"chunk_rows", c.ChunkRows >= 1 && c.ChunkRows <= 10_000_000, "a number from 1 to 10000000"},
		{"max_moves_per_shard", c.MaxMovesPerShard >= 1 && c.MaxMovesPerShard <= 64, "a number from 1 to 64"},
	} {
		if !check.ok {
			return doc.refuse(check.key).because("%s is missing or invalid", check.key).Then("set it to %s", check.wanted)
		}
	}
	return nil
}
