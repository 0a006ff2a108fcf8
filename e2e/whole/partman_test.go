package whole

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
)

func TestRulesThatCheckProposesFitWholeTablesBesidePartman(t *testing.T) {
	t.Parallel()
	c := database(t, "[buckets]\nbilling = ['billing.*']\n")
	// The template is as create_parent makes it, whose arguments differ between versions.
	c.DB("s0").Exec(`
		CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
		CREATE TABLE hits (id bigint) PARTITION BY RANGE (id);
		CREATE TABLE partman.template_public_hits (LIKE hits)`)
	c.Must("init", "--copy-schema")
	c.Run("check", "billing", "--to", "s1").Expect(refusal.Refused, "list it under [buckets]")
}
