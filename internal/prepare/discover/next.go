package discover

import (
	"context"
	"fmt"
	"strings"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/conninfo"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// NextHeading stands before the commands that come next.
const NextHeading = "Next, in the directory of bucketshift.toml:"

// next sets the proposal's commands, and returns them as lines for a shell.
func (s *survey) next(ctx context.Context, layout *schema.Layout, p *Proposal) string {
	var lines []string
	add := func(comment, format string, args ...any) {
		if comment != "" {
			lines = append(lines, "# "+comment)
		}
		p.Commands = append(p.Commands, fmt.Sprintf(format, args...))
		lines = append(lines, p.Commands[len(p.Commands)-1])
	}
	if len(p.Statements) > 0 {
		for _, server := range s.facts.equipped {
			add("", "psql %s -v ON_ERROR_STOP=1%s", refusal.Arg(conninfo.Public(string(server.URL))),
				pg.List(p.Statements, "", func(_ int, statement string) string { return " -c " + shellWord(statement) }))
		}
	}
	comment, flags := "", ""
	if len(s.servers) == 1 {
		comment = "first list s1 under [shards]"
	}
	if !s.by.WholeTables() || len(layout.Shared) > 0 {
		flags = fmt.Sprint(" --interleave-sequences ", max(schema.UsualShards, len(s.servers)))
	}
	add(comment, "bucketshift init --copy-schema%s", flags)
	if !s.by.WholeTables() { // init has turned it on for the others
		add("", "bucketshift enforce on")
	}
	add("unless the application follows the guard's redirects itself, connect it to the proxy before any move", "bucketshift proxy &")
	if bucket := s.firstBucket(ctx, layout); bucket == "" {
		add("", "bucketshift check")
	} else if strings.HasPrefix(bucket, "-") {
		add(moveComment(s.by), "bucketshift move --to s1 -- %s", refusal.Arg(bucket))
	} else {
		add(moveComment(s.by), "bucketshift move %s --to s1", refusal.Arg(bucket))
	}
	return strings.Join(lines, "\n")
}

func moveComment(by keyspace.By) string {
	const check = "this really moves it, so try it with --dry-run first"
	if by == keyspace.ByTables {
		return check
	}
	return "or another tenant; " + check
}

// shellWord prefers double quotes, in which SQL's literals stay readable.
func shellWord(text string) string {
	if strings.ContainsAny(text, "\"$`\\!") || text != refusal.Printable(text) {
		return refusal.Arg(text)
	}
	return `"` + text + `"`
}

// firstBucket names a bucket that can be moved first, or returns "" if there is none yet.
func (s *survey) firstBucket(ctx context.Context, layout *schema.Layout) string {
	switch s.by {
	case keyspace.ByTables:
		return config.AllTables
	case keyspace.BySchema:
		return s.schemas.sample[0]
	}
	tables, order := layout.Moving, ""
	if s.tenants != nil { // only there is an index sure to give the first
		tables, order = []*schema.Table{layout.Table(s.tenants.ID())}, "ORDER BY t."+pg.Ident(s.tenantsKey)
	}
	for _, t := range tables {
		if t == nil || t.Bucket == nil {
			continue
		}
		query := fmt.Sprintf("SELECT %[1]s::text FROM %[2]s t WHERE %[1]s IS NOT NULL %[3]s LIMIT 1", pg.Ident(t.Bucket.Name), t.From(), order)
		if found := s.column(ctx, query); len(found) > 0 {
			return found[0]
		}
	}
	return ""
}
