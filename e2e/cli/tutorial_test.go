package cli

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// A busy machine would stop the rebalance at its canary, so that alone is given more time than on the page.
// A proxy takes the place of its subshell, so that kill reaches it.
const tutorialPrelude = `exec 2>&1
trap 'kill $(jobs -p) 2> /dev/null' EXIT
bucketshift() {
	if [ "$1" = proxy ]; then exec bucketshift "$@"; fi
	if [ "$1" = rebalance ]; then set -- "$@" --canary-pause 1m --canary-latency 1m; fi
	command bucketshift "$@"
}
`

var (
	consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")
	typedLine    = regexp.MustCompile(`(?m)^\$ ((?s:[^\n]*<<'(?:SQL|TOML)'\n.*?\n(?:SQL|TOML))|.*)\n`)
	progressLine = regexp.MustCompile(`(?m)^\d\d:\d\d:\d\d .*\n`)
	// Times, the token, and the sizes, counts and bars that depend on how far the writer got.
	varying = regexp.MustCompile(`[\d.]+ ?(ms|s|kB|MB|%)(\s|,|;|$)|"token":"\w+"|[\d,]+ rows? (copied|compared, none copied again)|\d+,\d{3}|[#.]{24}`)
)

type typed struct{ command, output string }

func transcript(page string) (all []typed) {
	for _, block := range consoleBlock.FindAllStringSubmatch(page, -1) {
		outputs := typedLine.Split(block[1], -1)[1:]
		for i, line := range typedLine.FindAllStringSubmatch(block[1], -1) {
			all = append(all, typed{command: line[1], output: outputs[i]})
		}
	}
	return all
}

// steady is what every run has to print alike.
func steady(output string) string {
	output = progressLine.ReplaceAllString(output, "")
	return strings.Join(strings.Fields(varying.ReplaceAllString(output, "_ ")), " ")
}

func TestTutorial(t *testing.T) {
	t.Parallel()
	follow(t, "tutorial.md")
}

func TestGuides(t *testing.T) {
	t.Parallel()
	for _, page := range []string{"major-upgrade.md", "move-tables.md", "schema-per-tenant.md"} {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			follow(t, page)
		})
	}
}

func freeAddress(t *testing.T) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

// follow types the commands of a page into one shell, and holds what they print to the page.
func follow(t *testing.T, page string) {
	steps := transcript(readPage(t, filepath.Join(root, "docs/guides", page)))
	if len(steps) == 0 {
		t.Fatal("the page has no commands")
	}
	const endOfStep = "\x1e"
	script := tutorialPrelude + `cd "$1" || exit` + "\n"
	for _, step := range steps {
		script += fmt.Sprintf("%s\nprintf '%s%%d%[2]s' $?\n", step.command, endOfStep)
	}

	settings := localpg.Settings{"max_slot_wal_keep_size": "20GB"}
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Settings: settings})
	s0, s1 := c.DB("s0"), c.DB("s1")
	proxy := freeAddress(t)
	script = strings.NewReplacer("dba@", localpg.Superuser+"@", "/shop", "/app",
		"127.0.0.1:6540", s0.Server.Addr(), "127.0.0.1:6541", s1.Server.Addr(), "127.0.0.1:6433", proxy).Replace(script)
	path := filepath.Dir(pgtest.Binary(t)) + ":" + s0.Server.Bin + ":" + os.Getenv("PATH")
	env := pgtest.Env("S0="+s0.URL, "S1="+s1.URL, "PATH="+path, "PSQLRC="+os.DevNull, "LC_ALL=C")
	shell := pgtest.Start(t, []string{"-c", script, "tutorial", t.TempDir()}, pgtest.Program("bash"), env).Wait()

	pageURLs := strings.NewReplacer(s0.URL, "postgres://dba@127.0.0.1:6540/shop", s1.URL, "postgres://dba@127.0.0.1:6541/shop")
	printed := strings.Split(pageURLs.Replace(shell.Stdout), endOfStep)
	if len(printed) != 2*len(steps)+1 {
		t.Fatalf("the shell did not run all %d commands: %s", len(steps), shell)
	}
	for i, step := range steps {
		output, status := printed[2*i], printed[2*i+1]
		failed, shouldFail := status != "0", strings.HasPrefix(strings.ToLower(step.output), "error:")
		if failed != shouldFail || steady(output) != steady(step.output) {
			t.Errorf("$ %s\nexits %s and prints:\n%s\nThe page has:\n%s", step.command, status, output, step.output)
		}
	}
}
