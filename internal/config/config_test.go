package config_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

const sample = `bucket_column = ["tenant_id", "org"]
max_pause = "250ms"
keep_source = "48h"
max_copy_rate = "1.5MB"

[shards]
zeta = "postgres://dba:hunter2@db0/app"
alpha = "postgres://dba@db1/app"

[tables."public.lines"]
follows = "public.orders"
`

func load(t *testing.T, text string) (*config.Config, error) {
	path := filepath.Join(t.TempDir(), "b.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return config.Load(path)
}

func edit(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(sample) }

func TestOrdinaryFormsGiveTheSameResult(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(edit("\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	tables := config.Tables{BucketColumns: []string{"tenant_id", "org"}, Rules: map[string]config.Rule{"public.lines": {Follows: []config.Link{{Table: "public.orders"}}}}}
	for name, text := range map[string]string{
		"plain": sample, "BOM": "\ufeff" + sample, "CRLF": edit("\n", "\r\n"), "CR": edit("\n", "\r"), "UTF-16": utf16,
		"no final newline": strings.TrimSpace(sample), "indented": edit("\n", "\n\t "), "single quotes": edit(`"`, "'"),
		"capitals":     edit("max_pause", "MAX_PAUSE", "[shards]", "[Shards]", "follows", "Follows", "250ms", "250MS"),
		"other units":  edit("250ms", "0.25 s", "48h", "2 days", "1.5MB", "1536 KiB/s"),
		"inline table": edit("[tables.\"public.lines\"]\nfollows = \"public.orders\"", "[tables]\n\"public.lines\" = {follows = \"public.orders\"}"),
	} {
		c, err := load(t, text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if !reflect.DeepEqual(c.Tables, tables) || strings.Join(c.ShardNames(), " ") != "zeta alpha" || c.Shards[0].Conn.Password != "hunter2" ||
			c.MaxPause != 250*time.Millisecond || c.KeepSource != 48*time.Hour || c.MaxCopyRate != 1536<<10 || c.CopyWorkers != 4 {
			t.Errorf("%s: got %+v", name, c)
		}
	}
}

func TestMistakesAreRefusedWithTheirLineAndNoPassword(t *testing.T) {
	for text, wants := range map[string][]string{
		edit("max_pause", "max_puase"):                              {"line 2", `did you mean "max_pause"`},
		edit("follows", "folows"):                                   {"line 11", `did you mean "follows"`},
		edit("[shards]", "[shard]"):                                 {"line 6", `did you mean "shards"`},
		edit(`"public.lines"`, "public.lines"):                      {"line 10", `[tables."public.lines"]`},
		edit("alpha", "default_shard = \"zeta\"\nalpha"):            {"line 8", "above the first [section]"},
		edit("keep_source", "Max_Pause"):                            {"line 3", "line 2 already"},
		edit(`"250ms"`, "250"):                                      {"line 2", "unit"},
		edit("250ms", "soon"):                                       {"line 2", "not a time"},
		edit("250ms", "0s"):                                         {"line 2", `"1ms"`},
		edit("1.5MB", "1,5MB"):                                      {"line 4", "not a size"},
		edit(`"250ms"`, "“250ms”"):                                  {"line 2", "curly"},
		edit("max_pause = ", "max_pause\u00a0= "):                   {"line 2", "non-breaking"},
		edit(`db0/app"`, "db0/app"):                                 {"line 7"},
		edit("hunter2", "hunter2@x"):                                {"line 7", "%40"},
		edit("hunter2", "1/hunter2"):                                {"line 7", "%2F"},
		edit("db1", "${BUCKETSHIFT_UNSET}"):                         {"line 8", "BUCKETSHIFT_UNSET"},
		edit(`["tenant_id", "org"]`, "7"):                           {"line 1", "bucket_column"},
		edit("follows", "ignore = true\nfollows"):                   {"line 10", "more than one rule"},
		edit("max_pause", "default_shard = 'x'\nmax_pause"):         {"line 2", "zeta, alpha"},
		edit("max_pause", "copy_workers = '2'\nmax_pause"):          {"line 2", "without quotes"},
		edit("max_pause", "copy_workers = 2.5\nmax_pause"):          {"line 2", "a whole number"},
		edit("max_pause", "direct = 1\nmax_pause"):                  {"line 2", "true or false"},
		edit("max_pause", "auto = true\nmax_pause"):                 {"line 2", "a section"},
		edit(`"1.5MB"`, "[1]"):                                      {"line 4", "a size"},
		sample + "[placement.zeta]\nweight = true":                  {"line 13", "a number"},
		edit("max_pause", "version_column = 'v\xe9'\n#"):            {"line 2", "UTF-8"},
		sample + "\n[standbys]\nbeta = 'postgres://a:hunter2@b/c'":  {"not a shard", "zeta, alpha"},
		sample + "\n[standbys]\nzeta = 'postgres://a:hunter2@@b/c'": {"the standby of zeta", "%40"},
		`bucket_column = "t"`:                                       {"no shard"},
		sample + strings.Repeat("# padding\n", 200_000):             {"larger than 1 MB"},
		sample + "[hooks]\nafter_cutover = 'psql hunter2'":          {"line 13", "not a list"},
		sample + "[hooks]\nafter_cutover = ['hunter2', 1]":          {"line 13", "not text"},
		sample + "[hooks]\nbefore_cutover = ['']":                   {"line 13", "no program"},
		sample + "[slots.feed]\nsees = 'all'":                       {"line 12", `"application"`},
		sample + "[slots.'my feed']\nsees = 'marked'":               {"line 12", "not a valid name for a replication slot"},
		sample + "[slots]\nfeed = 'marked'":                         {"line 13", "a section"},
		sample + "[hooks]\nbefore = ['true']":                       {"line 13", `unknown key "before" in [hooks]`},
		sample + "[slots]\nfeed = { sees = 'marked', seen = 1 }":    {"line 13", "in [slots.feed]", `did you mean "sees"`},
		"auto = { evry = '1m' }\n" + sample:                         {"line 1", `did you mean "every"`},
		sample + "[hooks]\ntimeout = 30":                            {"line 13", "unit"},
		sample + "[hooks]\ntimeout = '1h'":                          {"line 13", `"10m"`},
		"split_above = '10GB'\n" + sample:                           {"line 1", "outside [auto]"},
		edit("alpha", "rebalance = true\nalpha"):                    {"line 8", "outside [auto]"},
		edit("alpha", "after_cutover = ['true']\nalpha"):            {"line 8", "outside [hooks]"},
		sample + "after_cutover = ['true']":                         {"line 12", "outside [hooks]"},
	} {
		_, err := load(t, text)
		if err == nil || refusal.From(err).Status != refusal.Usage || refusal.From(err).Remedy == "" || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("for %q: got %v", wants, err)
			continue
		}
		for _, want := range wants {
			if !strings.Contains(err.Error(), want) {
				t.Errorf("%q lacks %q", err, want)
			}
		}
	}
}

func TestAVariableMayHoldAnyPassword(t *testing.T) {
	for value, want := range map[string]string{"p@ss/w:rd #1": "p@ss/w:rd #1", "100%": "100%", "a%40b": "a@b"} {
		t.Setenv("PASSWORD", value)
		if c, err := load(t, edit("hunter2", "${PASSWORD}")); err != nil || c.Shards[0].Conn.Password != want || c.Shards[0].Conn.Host != "db0" {
			t.Errorf("with %q: %v", value, err)
		}
	}
}

func TestConnectionStringsAreRefusedWithTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"host=db1\u00a0password=hunter2":        "plain spaces",
		"postgres://db1/app?gssencmode=require": "gssencmode",
	} {
		_, err := load(t, edit("postgres://dba@db1/app", text))
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives: %v", text, err)
		}
	}
}

func TestEveryKindOfRule(t *testing.T) {
	const others = "[tables.users]\nhome = 'alpha'\n[tables.roles]\nshared = 'where_null'\nbucket_column = 'org'\n[tables.plans]\nshared = true\n" +
		"[tables.authors]\nshared = 'referenced'\n[tables.blobs]\nowned_by = 'covers'\n"
	want := map[string]config.Rule{
		"users": {Home: "alpha"}, "roles": {SharesNulls: true, BucketColumn: "org"}, "plans": {Shared: true},
		"authors": {Shared: true, Referenced: true}, "blobs": {OwnedBy: []string{"covers"}},
		"public.lines": {Follows: []config.Link{
			{Table: "posts", On: map[string]string{"Ref": "id"}, When: map[string][]string{"kind": {"Post", "7"}}}, {Table: "bills"},
		}},
	}
	for _, follows := range []string{
		"follows = [{ table = 'posts', on = { Ref = 'id' }, when = { kind = ['Post', 7] } },\n 'bills']",
		"[[tables.'public.lines'.follows]]\nTable = 'posts'\nON.Ref = 'id'\nwhen.kind = ['Post', '7']\n[[tables.'public.lines'.follows]]\ntable = 'bills'",
	} {
		c, err := load(t, edit(`follows = "public.orders"`, follows)+others)
		if err != nil || !reflect.DeepEqual(c.Tables.Rules, want) {
			t.Errorf("%s gives %+v, %v", follows, c, err)
		}
	}
	for rule, cause := range map[string]string{
		"follows = ['t', { ignore = true }]": "ignore without when", "follows = ['t', { ignore = 'yes', when = { a = 1 } }]": "true or false",
		"follows = { ignore = true, when = { a = 1 } }": "only ignores", "follows = { table = 't', ignore = true, when = { a = 1 } }": "both ignore and",
		"follows = []": "lists 0 tables", "follows = 7": "names no table", "follows = { on = { a = 'b' } }": "names no table",
		"follows = { table = 't', where = {} }": `unknown key "where"`, "follows = { table = 't', on = 'a' }": "pairs of columns",
		"follows = { table = 't', on = { a = 1 } }": "pairs of columns", "follows = { table = 't', when = { a = [] } }": "when takes",
		"follows = { table = 't', when = { a = 1.5 } }": "when takes", "follows = { table = 't', Table = 'u' }": "twice",
		"owned_by = true": "name of a table", "owned_by = []": "name of a table",
		"shared = 'true'": "without quotes", "shared = ['where_null']": "where_null", "home = 's9'": "zeta, alpha", "home = true": "takes text",
	} {
		_, err := load(t, edit(`follows = "public.orders"`, rule))
		if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "line 11") {
			t.Errorf("%s gives: %v", rule, err)
		}
	}
}

func TestAQuotedNameIsReadBack(t *testing.T) {
	for _, name := range []string{"orders", `a "b" \ c`, "bell\a, escape\x1b and tab\v", "größe\u202e\u0085\U000e0001", "'"} {
		c, err := load(t, "version_column = "+config.Quote(name)+"\n"+sample)
		if err != nil || c.Tables.VersionColumn != name || config.Quote(name) != refusal.Printable(config.Quote(name)) {
			t.Errorf("%q: got %+v, %v", name, c, err)
		}
	}
}
