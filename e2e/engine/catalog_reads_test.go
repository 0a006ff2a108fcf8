package engine

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

var planNode = regexp.MustCompile(`rows=([\d.]+) loops=(\d+)\)|Rows Removed by (?:Join )?Filter: (\d+)`)

// rowsHandled adds up the rows that the nodes of logged plans returned or threw away.
// The tables' statistics miss a nested loop over rows that were read once.
func rowsHandled(plans string) (rows float64) {
	number := func(text string) float64 {
		n, _ := strconv.ParseFloat(text, 64) // 0 for the part that did not match
		return n
	}
	var loops float64
	for _, match := range planNode.FindAllStringSubmatch(plans, -1) {
		if match[2] != "" {
			loops = number(match[2])
		}
		rows += loops * (number(match[1]) + number(match[3]))
	}
	return rows
}

// A catalog that has just recorded a large group has no statistics of it yet.
func TestCommandsDoNotReadAGroupOnceForEachOfItsBuckets(t *testing.T) {
	t.Parallel()
	const buckets = 1000
	c := database{
		both:   "CREATE TABLE docs (id int PRIMARY KEY, bucket int NOT NULL)",
		source: fmt.Sprintf("INSERT INTO docs SELECT n, n FROM generate_series(1, %d) n", buckets),
	}.start(t)
	s0 := c.DB("s0")
	s0.Exec("ALTER TABLE bucketshift.move SET (autovacuum_enabled = off); ALTER TABLE bucketshift.copy SET (autovacuum_enabled = off)")
	list := s0.Value("SELECT string_agg(bucket::text, E'\\n') FROM docs")
	c.Start([]string{"move", "--buckets-from", "-", "--to", "s1"}, pgtest.Stdin(list)).Wait().Expect(refusal.Done)
	for _, setting := range []string{"session_preload_libraries = auto_explain", "auto_explain.log_min_duration = 0",
		"auto_explain.log_analyze = on", "auto_explain.log_timing = off", "auto_explain.log_nested_statements = on"} {
		s0.Exec(fmt.Sprintf("ALTER DATABASE %s SET %s", s0.Value("SELECT quote_ident(current_database())"), setting))
	}
	for _, command := range [][]string{{"status"}, {"recover"}, {"cleanup", "--all", "--now"}} {
		before := s0.Server.Log()
		c.Must(command...)
		rows := rowsHandled(strings.TrimPrefix(s0.Server.Log(), before))
		if rows < buckets || rows > buckets*buckets/2 {
			t.Errorf("after a move of %d buckets, the queries of %s handled %.0f rows", buckets, command[0], rows)
		}
	}
}
