//go:build pooler

package client_test

import (
	"context"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/bucketshift/bucketshift/client"
)

func TestCutoverBehindPgBouncer(t *testing.T) {
	w := newWorld(t)
	urls := w.PgBouncer("postgres", 2, "s0", "s1", "catalog")
	c := w.warmClient(func(config *client.Config) {
		config.Shards, config.Catalog = map[string]string{"s0": urls["s0"], "s1": urls["s1"]}, urls["catalog"]
	})
	writeMany := func() {
		var group errgroup.Group
		for range 40 {
			group.Go(func() error {
				if err := c.Write(context.Background(), "42", note); err != nil {
					return err
				}
				return c.Read(context.Background(), "42", nothing)
			})
		}
		must(t, group.Wait())
	}
	writeMany()
	w.passCommitPoint()
	writeMany()
	w.wantNotes("40", "40")
}
