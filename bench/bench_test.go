package main

import (
	"context"
	"encoding/xml"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// Speed is not judged here: only that every contender ends with the right rows, and that the check can fail.
func TestSmoke(t *testing.T) {
	o := options{
		plan: plan{
			SmallRows: 200, Rows: 400, LargeRows: 2000, TransactionBytes: 1 << 20,
			Backlog: 300, Cutovers: 1, TriggerCutovers: 1, Rounds: 1, Window: 40 * time.Millisecond,
		},
		experiments: experiments, binary: pgtest.Binary(t), out: t.TempDir(),
		servers: [2]string{pgtest.NewDB(t).URL, pgtest.NewDB(t).URL},
	}
	if _, err := run(t.Context(), o, t.Output()); err != nil {
		t.Fatal(err)
	}
	saved, err := loadResults(o.out)
	if err != nil {
		t.Fatal(err)
	}
	for _, target := range saved.targets() {
		if math.IsNaN(target.value) && !strings.HasPrefix(target.what, "memory") { // that needs /proc
			t.Errorf("%s was not measured", target.what)
		}
	}
	for name := range saved.plots() {
		text, err := os.ReadFile(filepath.Join(o.out, name))
		if err != nil || xml.Unmarshal(text, new(struct{})) != nil || strings.Contains(string(text), "NaN") {
			t.Errorf("%s is not a plot: %v\n%s", name, err, text)
		}
	}

	l, err := openLab(t.Context(), o.plan, o.binary, o.servers)
	if err != nil {
		t.Fatal(err)
	}
	err = l.withSite(t.Context(), 10, func(ctx context.Context, s *site) error {
		s.ledger.record(3)
		if _, err := s.source().db.Exec(ctx, updateSQL, moving, 4); err != nil {
			return err
		}
		return s.checkOwner(ctx)
	})
	if err == nil || !strings.Contains(err.Error(), "wrong rows") {
		t.Errorf("a write to the wrong row gave %v", err)
	}
}
