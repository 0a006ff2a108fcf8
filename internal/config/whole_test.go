package config

import (
	"slices"
	"strings"
	"testing"
)

const oneShard = "\n[shards]\ns0 = 'postgres://dba@db0/app'\n"

func TestPatternsNameWholeTables(t *testing.T) {
	const listed = `bucket_by = 'tables'
		[buckets]
		a = ['invoices', 'billing.*', '"x.y"."*"']
		b = '*.log_*'`
	for _, c := range []struct {
		config, schema, table string
		want                  []string
	}{
		{"bucket_by = 'schema'", "acme", "t", []string{"acme"}},
		{"bucket_by = 'schema'", "public", "t", nil},
		{"bucket_by = 'schema'\nschemas = '*'", "pg_temp_3", "t", nil},
		{"bucket_by = 'Schema'\nschemas = ['t_*', 'a.b']", "t_1", "t", []string{"t_1"}},
		{"bucket_by = 'schema'\nschemas = ['t_*', 'a.b']", "axb", "t", nil},
		{"bucket_by = 'tables'", "any", "t", []string{"all"}},
		{listed, "public", "invoices", []string{"a"}},
		{listed, "other", "invoices", nil},
		{listed, "billing", "log_1", []string{"a", "b"}},
		{listed, "x.y", "*", []string{"a"}},
		{listed, "x.y", "t", nil},
	} {
		cfg, err := Parse("f", []byte(c.config+oneShard))
		if err != nil {
			t.Fatal(err)
		}
		if got := cfg.Tables.BucketsOf(c.schema, c.table); !slices.Equal(got, c.want) {
			t.Errorf("%s.%s is in %q, want %q, by:\n%s", c.schema, c.table, got, c.want, c.config)
		}
	}
}

func TestKeysOfAnotherBucketByAreRefused(t *testing.T) {
	for config, cause := range map[string]string{
		"bucket_by = 'schema'\nbucket_column = 'id'":      "there is no bucket column",
		"bucket_column = 'id'\nschemas = ['a']":           "schemas has no meaning",
		"bucket_by = 'schema'\n[buckets]\na = 'b'":        "[buckets] has no meaning",
		"bucket_by = 'schema'\nschemas = []":              "names or patterns",
		"bucket_by = 'schema'\n[tables.a]\nfollows = 'b'": "cannot move in part",
		"bucket_by = 'tables'\ndefault_shard = 's0'":      "default_shard has no use",
		"bucket_by = 'tables'\n[buckets]\na = [1]":        "a list of tables",
		"bucket_by = 'tables'\n[buckets]\na = 'x.y.z'":    "not the name of a table",
		"bucket_by = 'tables'\n[buckets]\n'a b' = 'x'":    "not a valid name for a bucket",
	} {
		if _, err := Parse("f", []byte(config+oneShard)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q, for:\n%s", err, cause, config)
		}
	}
}
