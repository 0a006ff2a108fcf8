// Package discover reads a database and proposes its configuration. It changes nothing.
package discover

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/cluster/home"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// Options are what the user knows already.
type Options struct {
	By      keyspace.By
	ByGiven bool
	Column  string // the bucket column, or ""
}

// Proposal is what discover prints.
type Proposal struct {
	Config     string   `json:"config"`     // a bucketshift.toml, which has the rest in its comments
	Statements []string `json:"statements"` // to run on every shard
	Guesses    []string `json:"guesses"`    // the keys that are guessed, and the tables whose rule is
	Unplaced   []string `json:"unplaced"`   // tables that nothing ties to a tenant, whose rule is ignore = true
	Decisions  []string `json:"decisions"`  // what only the user can say; until then, the rows in question refuse a move
	Obstacles  []string `json:"obstacles"`  // what would still refuse a move
	Commands   []string `json:"commands"`   // that come next, the statements included
	Next       string   `json:"-"`          // the commands, with their comments
}

// rule is what is proposed for one table.
type rule struct {
	role  schema.Role
	line  string // of TOML; empty for a table that needs none
	guess bool
	why   string
}

// survey is the tables, and the rules that have been found so far.
type survey struct {
	sampler
	servers    []config.Server // the first is the one that is read
	facts      serverFacts
	by         keyspace.By
	guessedBy  bool
	bucket     bucketColumn    // with buckets of values
	schemas    tenantSchemas   // with buckets that are schemas
	setting    string          // by which row-level security knows the tenant, or ""
	tables     []*schema.Table // as the application knows them: no partitions, and none of an extension
	tenants    *schema.Table   // their own table, or nil
	tenantsKey string
	words      map[*schema.Table][]string // of their names
	rules      map[*schema.Table]rule
	notes      map[*schema.Table]string // why a table could not be placed
	decisions  map[*schema.Table]string
	unplaced   []*schema.Table
}

// newSurvey connects to the first server. The caller closes its connection.
func newSurvey(ctx context.Context, servers ...config.Server) (*survey, error) {
	conn, err := pg.Connect(ctx, servers[0], pg.Use{})
	return &survey{
		sampler: sampler{conn: conn, answers: map[string][]string{}}, servers: servers,
		words: map[*schema.Table][]string{}, rules: map[*schema.Table]rule{}, notes: map[*schema.Table]string{}, decisions: map[*schema.Table]string{},
	}, err
}

// Run reads the tables of the first of the URLs, and lists them all as shards.
func Run(ctx context.Context, urls []string, options Options) (Proposal, error) {
	var servers []config.Server
	for i, url := range urls {
		server, err := config.ParseServer(fmt.Sprint("s", i), url)
		if err != nil {
			return Proposal{}, err
		}
		servers = append(servers, server)
	}
	s, err := newSurvey(ctx, servers...)
	if err != nil {
		return Proposal{}, err
	}
	defer pg.Close(s.conn)
	if err := s.chooseBuckets(ctx, options); err != nil {
		return Proposal{}, err
	}
	if s.facts, err = askServers(ctx, servers); err != nil {
		return Proposal{}, err
	}
	if s.by.WholeTables() {
		layout, err := s.classify(ctx)
		if err != nil {
			return Proposal{}, err
		}
		s.take(layout)
		s.placeOutside(ctx)
	} else {
		s.placeOwners(ctx)
		s.placeFollowers(ctx)
		s.placeOwned(ctx)
		s.compareWithTenants(ctx)
		s.placeGlobals(ctx)
		s.findSetting(ctx)
	}
	s.ignoreUnplaced()
	return s.propose(ctx)
}

// take has the survey begin with the tables of a layout, as they are classified.
func (s *survey) take(layout *schema.Layout) {
	s.tables = slices.DeleteFunc(layout.Tables(), func(t *schema.Table) bool {
		return t.IsPartition || t.InExtension && (t.Role == schema.Unrelated || t.Role == schema.Ignored)
	})
	for _, t := range s.tables {
		s.rules[t] = rule{role: t.Role}
	}
}

// classify reads the tables as a move would, under the proposal as it stands.
func (s *survey) classify(ctx context.Context) (*schema.Layout, error) {
	cfg, err := config.Parse("the proposal", []byte(s.write(Proposal{})))
	if err != nil {
		return nil, err
	}
	return schema.Discover(ctx, s.conn, cfg.Tables, append(cfg.Tables.Listed(), s.schemas.sample...)...)
}

func (s *survey) moves(t *schema.Table) bool { return s.rules[t].role == schema.Moving }

func (s *survey) placed(t *schema.Table) bool { return s.rules[t].role != schema.Unrelated }

// propose classifies the tables under the proposed rules, as a move would. That shows what is still needed.
func (s *survey) propose(ctx context.Context) (Proposal, error) {
	p := Proposal{Statements: []string{}, Guesses: s.guessedKeys(), Unplaced: []string{}, Decisions: []string{}, Obstacles: append([]string{}, s.facts.obstacles...)}
	layout, err := s.classify(ctx)
	if err != nil {
		return p, err
	}
	problems, err := home.FunctionObstacles(ctx, s.conn, schema.LeafOIDs(layout.Homed...))
	if err != nil {
		return p, err
	}
	problems = append(problems, layout.Problems...)
	for _, t := range layout.Tables() {
		if t.Role == schema.Home && t.Unpublishable() != nil {
			problems = append(problems, t.Unpublishable())
		}
	}
	for _, problem := range problems {
		if problem.Statement == "" {
			p.Obstacles = append(p.Obstacles, problem.Problem+"; "+strings.Join(strings.Fields(problem.Remedy), " "))
		} else {
			p.Statements = seq.AppendNew(p.Statements, problem.Statement)
		}
	}
	for _, t := range s.tables {
		if slices.Contains(s.unplaced, t) {
			p.Unplaced = append(p.Unplaced, t.String())
		}
		if s.rules[t].guess {
			p.Guesses = append(p.Guesses, t.String())
		}
		if decision := s.decisions[t]; decision != "" {
			p.Decisions = append(p.Decisions, t.String()+": "+decision)
		}
	}
	p.Next = s.next(ctx, layout, &p)
	p.Config = s.write(p)
	return p, s.failure
}

func (s *survey) guessedKeys() []string {
	keys := []string{}
	switch {
	case s.by.WholeTables() && s.guessedBy:
		keys = append(keys, "bucket_by")
	case !s.by.WholeTables() && !s.bucket.given:
		keys = append(keys, "bucket_column")
	}
	if s.setting != "" {
		keys = append(keys, "proxy.setting")
	}
	return keys
}
