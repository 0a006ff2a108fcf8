package discover

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg/conninfo"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

var bareKey = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

func key(name string) string {
	if bareKey.MatchString(name) {
		return name
	}
	return config.Quote(name)
}

type file struct{ strings.Builder }

func (f *file) line(format string, args ...any) { fmt.Fprintf(f, format+"\n", args...) }

func (f *file) comment(format string, args ...any) {
	f.line("# %s", refusal.Printable(fmt.Sprintf(format, args...)))
}

func guessed(guess bool) string { return map[bool]string{true: "GUESS: "}[guess] }

func (f *file) rule(t *schema.Table, r rule, decision string) {
	if decision != "" {
		f.comment("DECIDE: %s: %s", t, decision)
	}
	if r.line != "" {
		f.comment("%s%s", guessed(r.guess), r.why)
		f.line("%s\n%s", t.Section(), r.line)
	}
}

func (s *survey) write(p Proposal) string {
	var f file
	f.comment("Proposed by bucketshift discover. Read each GUESS, then run the commands at the end.")
	f.line("")
	switch s.by {
	case keyspace.BySchema:
		s.writeSchemas(&f)
	case keyspace.ByTables:
		s.writeTables(&f)
	default:
		s.writeBucketColumn(&f)
	}
	if s.by != keyspace.ByTables {
		f.line("")
		f.comment("where a new tenant signs up")
		f.line("default_shard = %s", config.Quote(s.servers[0].Name))
	}
	writeShards(&f, s.servers)
	if s.setting != "" {
		f.line("")
		f.comment("GUESS: row-level security knows the tenant by this setting, so the proxy can too")
		f.line("[proxy]\nsetting = %s", config.Quote(s.setting))
	}
	for _, role := range []schema.Role{schema.Unrelated, schema.Moving, schema.Home, schema.Shared, schema.Ignored} {
		for _, t := range s.tables {
			if r := s.rules[t]; r.role == role && (r.line != "" || s.decisions[t] != "") {
				f.line("")
				f.rule(t, r, s.decisions[t])
			}
		}
	}
	f.list("A move would still be refused:", p.Obstacles)
	if p.Next != "" {
		f.list(NextHeading, strings.Split(p.Next, "\n"))
	}
	return f.String()
}

func (s *survey) writeSchemas(f *file) {
	f.comment("%s%s", guessed(s.guessedBy), s.schemas.why)
	f.line(`bucket_by = "schema"`)
	if s.schemas.patterns != nil {
		f.line("schemas = [%s]", strings.Join(seq.Map(s.schemas.patterns, config.Quote), ", "))
	}
}

func (s *survey) writeTables(f *file) {
	const guess = "GUESS: no column looks like a tenant's id. To use a column anyway, add --bucket-column"
	if s.guessedBy && len(s.bucket.rivals) > 0 {
		f.comment("%s; there are %s", guess, strings.Join(s.bucket.rivals, ", "))
	} else if s.guessedBy {
		f.comment(guess)
	}
	f.comment(`The whole database is one bucket, named all. To move only some tables, add [buckets] with a line such as billing = ["invoices", "billing.*"]`)
	f.line(`bucket_by = "tables"`)
}

func (f *file) list(heading string, items []string) {
	if len(items) > 0 {
		f.line("")
		f.comment("%s", heading)
	}
	for _, item := range items {
		f.comment("  %s", item)
	}
}

func (s *survey) writeBucketColumn(f *file) {
	b := s.bucket
	about := fmt.Sprintf("the column below is in %d of the %d tables, which need no rule", len(b.columns), len(s.tables))
	switch {
	case b.given:
		f.comment("%s", about)
	case len(b.rivals) > 0:
		f.comment("GUESS: %s. To use another column, add --bucket-column; also considered: %s", about, strings.Join(b.rivals, ", "))
	default:
		f.comment("GUESS: %s", about)
	}
	f.line("bucket_column = %s", values(b.spellings))
}

func writeShards(f *file, servers []config.Server) {
	f.line("\n[shards]")
	for _, server := range servers {
		public := conninfo.Public(string(server.URL))
		if public != string(server.URL) && server.Conn.Password != "" {
			f.comment("Without its password: put that in ~/.pgpass, or write ${VARIABLE} in its place")
		}
		f.line("%s = %s", server.Name, config.Quote(public))
	}
	if len(servers) == 1 {
		f.comment(`s1 = "postgres://dba@db1/app"`)
	}
}
