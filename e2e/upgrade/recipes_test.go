//go:build upgrade

package upgrade

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// Each program adds the order whose id it reads to bucket 42, and prints how many there are.
func TestReleasedRecipesFollowAMove(t *testing.T) {
	python := cmp.Or(os.Getenv("PYTHON"), "/usr/bin/python3")
	latestRelease(t, func(t *testing.T, release *release) {
		for name, command := range map[string][]string{
			"psycopg": {python, "-B", release.path("e2e/apps/testdata/with_psycopg.py")},
			"django":  {python, "-B", release.path("e2e/apps/testdata/with_django.py")},
			"node":    {"node", release.path("e2e/apps/testdata/with_node.mjs")},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: settings})
				c.ExecAll(`CREATE TABLE orders (id bigint PRIMARY KEY, bucket integer NOT NULL)`)
				c.DB("s0").Exec(`INSERT INTO orders VALUES (1, 42)`)
				c.Start([]string{"init"}, release.program()).Wait().Expect(refusal.Done)

				recipe := startApplication(t, c, release.path("examples/"+name), command)
				var orders atomic.Int64
				var stopping atomic.Bool
				group, writing := errgroup.WithContext(t.Context())
				t.Cleanup(func() { _ = group.Wait() })
				group.Go(func() error {
					for id := int64(2); !stopping.Load(); id++ {
						count, err := recipe.ask(fmt.Sprint(id))
						if err != nil || count != fmt.Sprint(id) {
							return cmp.Or(err, fmt.Errorf("after order %d, the recipe counts %s", id, count))
						}
						orders.Store(id)
					}
					return nil
				})
				awaitWrites := func() {
					t.Helper()
					goal := orders.Load() + 5
					pgtest.Eventually(t, "the recipe to write", func() bool { return orders.Load() >= goal || writing.Err() != nil })
					must(t, context.Cause(writing))
				}

				awaitWrites()
				c.Must("init")
				awaitWrites()
				c.StartMoveAt(hook.Committed, "42", "s1").Kill()
				awaitWrites() // so the recipe has presented the token
				c.Move("42", "s1")
				awaitWrites()
				stopping.Store(true)
				must(t, group.Wait())
				if got, want := c.DB("s1").Value(`SELECT count(*), max(id) FROM orders`), fmt.Sprintf("%[1]d|%[1]d", orders.Load()); got != want {
					t.Errorf("the count of the owner's orders and the last of them are %s, want %s", got, want)
				}
			})
		}
	})
}
