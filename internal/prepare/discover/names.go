package discover

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/jinzhu/inflection"

	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

var (
	hump    = regexp.MustCompile(`([\p{Ll}\pN])(\p{Lu})`)
	oneWord = regexp.MustCompile(`[\pL\pN]+`)
)

// words takes blog_posts, BlogPost and Blog::Post apart alike.
func words(name string) []string {
	all := oneWord.FindAllString(strings.ToLower(hump.ReplaceAllString(name, "${1}_$2")), -1)
	for i, word := range all {
		all[i] = inflection.Singular(word)
	}
	return all
}

// stem returns the words of a column's name before the last, if that is the suffix. post_id has the stem post.
func stem(column, suffix string) []string {
	if all := words(column); len(all) > 1 && all[len(all)-1] == suffix {
		return all[:len(all)-1]
	}
	return nil
}

func within(all, some []string) bool {
	return strings.Contains(" "+strings.Join(all, " ")+" ", " "+strings.Join(some, " ")+" ")
}

// tablesCalled lists the tables that a stem may mean, as seen from one table, the likeliest first. A table's name may have more words, such as
// a prefix, if it ends in the stem or shares them with the table that asks. So may the stem, as author_user has.
func (s *survey) tablesCalled(stem []string, from *schema.Table) []*schema.Table {
	type candidate struct {
		table                     *schema.Table
		dropped, foreign, kindred int
	}
	var found []candidate
	own := s.wordsOf(from)
	for _, t := range s.tables {
		name := s.wordsOf(t)
		for dropped := range len(stem) {
			rest := stem[dropped:]
			if t == from || !within(name, rest) {
				continue
			}
			c := candidate{table: t, dropped: dropped}
			for _, word := range name {
				switch {
				case slices.Contains(rest, word):
				case slices.Contains(own, word):
					c.kindred++
				default:
					c.foreign++
				}
			}
			if c.foreign == 0 || dropped == 0 && slices.Equal(name[len(name)-len(rest):], rest) {
				found = append(found, c)
				break
			}
		}
	}
	// Where a table has just that name, one that only ends in it is another thing.
	if slices.ContainsFunc(found, func(c candidate) bool { return c.foreign == 0 && c.dropped == 0 }) {
		found = slices.DeleteFunc(found, func(c candidate) bool { return c.foreign > 0 })
	}
	elsewhere := func(c candidate) int { return map[bool]int{true: 1}[c.table.Name.Schema != from.Name.Schema] }
	slices.SortStableFunc(found, func(a, b candidate) int {
		return cmp.Or(a.dropped-b.dropped, a.foreign-b.foreign, elsewhere(a)-elsewhere(b), affixes(s.wordsOf(b.table), own)-affixes(s.wordsOf(a.table), own), a.kindred-b.kindred)
	})
	return seq.Map(found, func(c candidate) *schema.Table { return c.table })
}

// affixes counts whether two names of several words begin alike and end alike, as the tables of one part of an application do.
func affixes(a, b []string) (n int) {
	if len(a) < 2 || len(b) < 2 {
		return 0
	}
	for _, same := range []bool{a[0] == b[0], a[len(a)-1] == b[len(b)-1]} {
		if same {
			n++
		}
	}
	return n
}

func (s *survey) wordsOf(t *schema.Table) []string {
	if s.words[t] == nil {
		s.words[t] = words(t.Name.Object)
	}
	return s.words[t]
}

// The weight of a word for being what an application calls its tenants.
var tenantWords = map[string]int{
	"tenant": 6, "org": 4, "organization": 4, "organisation": 4, "workspace": 4, "account": 3, "company": 3,
	"team": 2, "shop": 2, "store": 2, "site": 2, "customer": 2, "merchant": 2, "bucket": 2, "shard": 2,
}

// ofPeople reports whether a table is likely the application's users, who may belong to several tenants.
func (s *survey) ofPeople(t *schema.Table) bool {
	return slices.Contains([]string{"user", "auth user", "app user", "person", "identity"}, strings.Join(s.wordsOf(t), " "))
}

var (
	migrationLocks = []string{"knex_migrations_lock", "databasechangeloglock"}
	jobQueues      = regexp.MustCompile(`^(delayed_jobs|good_jobs?(_.*)?|que_(jobs|lockers|values)|solid_queue_.*|oban_(jobs|peers)|river_(job|leader|queue|client.*))$`)
)

// ofEachShard says what a table is for, if every shard needs one of its own. Otherwise it returns "".
func ofEachShard(t *schema.Table) string {
	switch {
	case t.MigrationKey() != nil, slices.Contains(migrationLocks, strings.ToLower(t.Name.Object)):
		return "each shard's own record of its migrations"
	case jobQueues.MatchString(t.Name.Object):
		return "each shard's own queue of jobs. Jobs do not move with their tenant, so run a worker for every shard"
	}
	return ""
}
