package harm

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestATenantThatAlwaysHasALongTransactionIsToldItsMaxPause(t *testing.T) {
	t.Parallel()
	c := pgtest.ShardsWith(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: `max_pause = "200ms"`})
	source := c.DB("s0")
	// Three that overlap, so that one of them always has longer to go than the fence waits.
	const length = 900 * time.Millisecond
	for range 3 {
		long := source.Session(fmt.Sprintf("SELECT pg_sleep(%f)", (length / 3).Seconds()))
		defer repeat(t, "a long writer", 0, func() error {
			if err := long.Try(fmt.Sprintf(enter+"SELECT pg_sleep(%f)", length.Seconds())); err != nil && !strings.Contains(err.Error(), "BS002") {
				return err
			}
			return nil
		})()
	}
	c.Run("check", bucket, "--to", "s1").Expect(refusal.Done, "a cutover waits only 100ms", "bucketshift move 42 --to s1 --max-pause ")
	c.Run("move", bucket, "--to", "s1", "--max-pause", "2m").Expect(refusal.Usage, "--max-pause is 2m")

	c.Hold(bucket, "s1")
	c.Must("tune", bucket, "--max-pause", "300ms").Expect(refusal.Done, "max pause 300ms")
	refused := c.Run("cutover", bucket, "--timeout", "5s").Expect(refusal.Refused)
	advice := regexp.MustCompile(`bucketshift (cutover 42 --max-pause \w+)`).FindStringSubmatch(refused.Stderr)
	if advice == nil {
		t.Fatalf("no larger max_pause is named in %s", refused)
	}
	c.Must(strings.Fields(advice[1])...)
}
