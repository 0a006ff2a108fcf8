//go:build upgrade

package upgrade

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// offers are the things that a program can be seen to offer, one line for each.
type offers map[string]bool

func (o offers) add(format string, args ...any) { o[fmt.Sprintf(format, args...)] = true }

// wantKept requires every released offer of the current program. The samples show that the list was read properly.
func wantKept(t *testing.T, released, current offers, samples ...string) {
	t.Helper()
	for _, sample := range samples {
		if !released[sample] {
			t.Errorf("%q was not found in the release", sample)
		}
	}
	for _, offer := range slices.Sorted(maps.Keys(released)) {
		if !current[offer] {
			t.Errorf("gone or changed: %s", offer)
		}
	}
}

func current(t *testing.T) pgtest.Option { return pgtest.Program(pgtest.Binary(t)) }

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z]+) `)
	flagLine    = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[a-z-]+)( \S)?`)
)

// section returns the part of a help text under a heading.
func section(help, heading string) string {
	_, rest, _ := strings.Cut(help, "\n"+heading+":\n")
	text, _, _ := strings.Cut(rest, "\n\n")
	return text
}

func subcommands(help string) (names []string) {
	_, rest, _ := strings.Cut(help, " COMMAND\n") // the lists stand between the usage and the flags
	lists, _, _ := strings.Cut(rest, "\nFlags:\n")
	for _, found := range commandLine.FindAllStringSubmatch(lists, -1) {
		names = append(names, found[1])
	}
	return names
}

func helpOf(t *testing.T, program pgtest.Option, command ...string) string {
	return pgtest.Start(t, append(command, "--help"), program).Wait().Expect(refusal.Done).Stdout
}

func (o offers) addCommands(t *testing.T, program pgtest.Option, command ...string) offers {
	help, name := helpOf(t, program, command...), strings.Join(command, " ")
	o.add("%s", name)
	for _, flag := range flagLine.FindAllStringSubmatch(section(help, "Flags")+"\n"+section(help, "Global flags"), -1) {
		o.add("%s %s, with a value: %t", name, flag[2], flag[3] != "")
		if flag[1] != "" {
			o.add("%s %s for %s", name, flag[1], flag[2])
		}
	}
	for _, sub := range subcommands(help) {
		o.addCommands(t, program, slices.Concat(command, []string{sub})...)
	}
	return o
}

func TestCommandsAndFlagsAreKept(t *testing.T) {
	latestRelease(t, func(t *testing.T, r *release) {
		wantKept(t, offers{}.addCommands(t, r.program()), offers{}.addCommands(t, current(t)),
			"completion zsh", "move --to, with a value: true", "move --json, with a value: false", "drain -y for --yes")
	})
}

// inFiles returns the first group of each match in the files.
func inFiles(t *testing.T, glob, pattern string) offers {
	t.Helper()
	paths, err := filepath.Glob(glob)
	must(t, err)
	found := offers{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		must(t, err)
		for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
			found.add("%s", match[1])
		}
	}
	return found
}

func TestConfigurationKeysAreKept(t *testing.T) {
	latestRelease(t, func(t *testing.T, r *release) {
		keys := inFiles(t, r.path("internal/config/*.go"), `toml:"(\w+)"`)
		keys.add("no_such_key")
		path := filepath.Join(t.TempDir(), "bucketshift.toml")
		// Each file lacks shards, so it is refused in any case: what counts is why.
		known := func(program pgtest.Option) offers {
			found := offers{}
			for key := range keys {
				for _, section := range []string{"", "[tables.t]", "[placement.s0]"} {
					must(t, os.WriteFile(path, fmt.Appendf(nil, "%s\n%s = 1\n", section, key), 0o600))
					said := pgtest.Start(t, []string{"status", "--config", path}, program).Wait().Expect(refusal.Usage).Stderr
					if !strings.Contains(said, "unknown key") && !strings.Contains(said, "stands inside") {
						found.add("%s%s", section, key)
					}
				}
			}
			if found["no_such_key"] {
				t.Fatal("an unknown key is no longer refused in the words that this test looks for")
			}
			return found
		}
		wantKept(t, known(r.program()), known(current(t)), "max_pause", "[tables.t]follows", "[placement.s0]weight")
	})
}

// What is granted to every role is public: functions with their arguments' names and defaults, and the columns of tables.
func TestPublicSQLIsKept(t *testing.T) {
	latestRelease(t, func(t *testing.T, r *release) {
		c := newCluster(t, "42")
		publicAfterInit := func(c *pgtest.Cluster, program pgtest.Option) offers {
			c.Start([]string{"init"}, program).Wait().Expect(refusal.Done)
			found := offers{}
			for _, line := range c.DB("s0").Query(`
				SELECT format('%s(%s) %s', proname, pg_get_function_arguments(oid), pg_get_function_result(oid)) FROM pg_proc
				 WHERE pronamespace = 'bucketshift'::regnamespace AND EXISTS (SELECT FROM aclexplode(proacl) WHERE grantee = 0)
				UNION ALL
				SELECT format('%s.%s %s', relname, attname, atttypid::regtype) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
				 WHERE relnamespace = 'bucketshift'::regnamespace AND attnum > 0 AND NOT attisdropped AND has_table_privilege('public', c.oid, 'SELECT')`) {
				found.add("%s", line)
			}
			return found
		}
		released := publicAfterInit(c, r.program())
		wantKept(t, released, publicAfterInit(c, current(t)), "owns(bucket text) boolean", "route.epoch bigint")
		wantKept(t, released, publicAfterInit(newCluster(t, "42"), current(t)))
	})
}

// The demo takes too long to run twice, so its fields are read from the sources.
func TestDemoFieldsAreKept(t *testing.T) {
	latestRelease(t, func(t *testing.T, r *release) {
		const field = `json:"(\w+)`
		wantKept(t, inFiles(t, r.path("internal/demo/*.go"), field), inFiles(t, repository+"/internal/ui/demo/*.go", field), "pause_ms")
	})
}
