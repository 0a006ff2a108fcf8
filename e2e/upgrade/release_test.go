//go:build upgrade

// Package upgrade builds each release from the repository's history, and holds the current program to its promises:
// what it stored still opens, and what it offered still works.
package upgrade

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// A new release is one more line, at the end.
var releases = []*release{
	{commit: "7a61242", schema: 2},
	{commit: "34539b0", schema: 7},
}

// The steps at which a release can be held, as the releases spell them.
const (
	chunkCopied hook.Step = "chunk-copied"
	proven      hook.Step = "proven"
	committed   hook.Step = "committed"
)

const repository = "../.."

func TestMain(m *testing.M) {
	pgtest.Main(m)
	for _, r := range releases {
		_ = os.RemoveAll(r.tree) // it is a temporary directory
	}
}

type release struct {
	commit string
	schema int // its version of the bucketshift schema

	once sync.Once
	tree string // its sources, and its programs in bin
	err  error
}

func eachRelease(t *testing.T, test func(*testing.T, *release)) { withReleases(t, releases, test) }

// latestRelease is for what a release offers. Each has passed these tests, and so offers all that the earlier ones did.
func latestRelease(t *testing.T, test func(*testing.T, *release)) {
	withReleases(t, releases[len(releases)-1:], test)
}

func withReleases(t *testing.T, releases []*release, test func(*testing.T, *release)) {
	t.Parallel()
	for _, r := range releases {
		t.Run(r.commit, func(t *testing.T) {
			t.Parallel()
			r.once.Do(func() { r.err = r.build() })
			must(t, r.err)
			test(t, r)
		})
	}
}

func (r *release) build() (err error) {
	if r.tree, err = os.MkdirTemp("", "bucketshift-release-"); err != nil {
		return err
	}
	if err := run(repository, "git", "archive", "--output", r.path("tree.tar"), r.commit); err != nil {
		return fmt.Errorf("%w\nthis test needs the repository's history; in a shallow clone, run: git fetch --unshallow", err)
	}
	if err := run(r.tree, "tar", "-xf", "tree.tar"); err != nil {
		return err
	}
	if err := os.CopyFS(r.path("cmd/writers"), os.DirFS("testdata/writers")); err != nil {
		return err
	}
	modules, err := filepath.Abs(repository + "/examples/node/node_modules")
	if err == nil {
		err = os.Symlink(modules, r.path("examples/node/node_modules"))
	}
	if err != nil {
		return err
	}
	// With -trimpath the build cache serves a tree in a new directory.
	return run(r.tree, "go", "build", "-trimpath", "-tags", "testhooks", "-buildvcs=false", "-ldflags", "-s -w", "-o", "bin/", "./cmd/bucketshift", "./cmd/writers")
}

func (r *release) path(name string) string { return filepath.Join(r.tree, name) }

// program makes a command run the release.
func (r *release) program() pgtest.Option { return pgtest.Program(r.path("bin/bucketshift")) }

func run(dir, name string, args ...string) error {
	cmd := exec.CommandContext(context.Background(), name, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

var must = pgtest.NoError
