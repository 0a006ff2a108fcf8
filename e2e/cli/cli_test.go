// Package cli tests what all commands have in common, through the binary.
package cli

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/network"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func run(t *testing.T, args ...string) pgtest.Result {
	t.Helper()
	return pgtest.Start(t, args).Wait()
}

func twoShards(t *testing.T) *pgtest.Cluster {
	t.Helper()
	return pgtest.ShardsWith(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: `max_pause = "20s"`})
}

// completions are the words that a shell would offer.
func completions(r pgtest.Result) (words []string) {
	for line := range strings.Lines(r.Expect(refusal.Done).Stdout) {
		if word, _, _ := strings.Cut(strings.TrimSpace(line), "\t"); !strings.HasPrefix(word, ":") {
			words = append(words, word)
		}
	}
	return words
}

// commands asks the binary, so that a new command is tested without being listed here.
func commands(t *testing.T) []string {
	t.Helper()
	names := completions(run(t, "__complete", ""))
	if !slices.Contains(names, "move") {
		t.Fatalf("the commands are %q", names)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "help" || name == "completion" })
}

// wantJSONError requires one JSON value on stdout, which agrees with the exit status, and the problem on stderr too.
func wantJSONError(t *testing.T, r pgtest.Result, status refusal.Status) {
	t.Helper()
	var got struct {
		Error  string         `json:"error"`
		Status refusal.Status `json:"exit_status"`
	}
	if r.Expect(status).JSON(&got); got.Status != status || got.Error == "" || !strings.Contains(r.Stderr, "bucketshift: ") {
		t.Errorf("want an error as JSON from %s", r)
	}
}

func TestHelpEndsInAnExample(t *testing.T) {
	t.Parallel()
	for _, name := range append(commands(t), "", "help", "completion") {
		help := run(t, strings.Fields(name+" --help")...).Expect(refusal.Done)
		_, example, _ := strings.Cut(help.Stdout, "\nExample:\n")
		if !strings.Contains(example, "bucketshift "+name) || !regexp.MustCompile(`^(  .*\n)+$`).MatchString(example) {
			t.Errorf("no example ends %s", help)
		}
		for _, use := range regexp.MustCompile(`bucketshift `+name+` [^&|\n]*`).FindAllString(example, -1) {
			for _, flag := range regexp.MustCompile(`--[\w-]+`).FindAllString(use, -1) {
				if name != "" && !regexp.MustCompile(`(?m)^ +(-\w, )?`+flag+`\b`).MatchString(help.Stdout) {
					t.Errorf("the example of %s has %s, which is not among its flags", name, flag)
				}
			}
		}
	}
}

func TestTheManualHasEveryCommandAndFlag(t *testing.T) {
	t.Parallel()
	pages := t.TempDir() + "/man1"
	run(t, "man", pages).Expect(refusal.Done)
	for _, name := range commands(t) {
		page, err := os.ReadFile(pages + "/bucketshift-" + name + ".1")
		if err != nil {
			t.Errorf("the manual lacks %s: %v", name, err)
		}
		for _, flag := range completions(run(t, "__complete", name, "--")) {
			if !slices.Contains([]string{"--help", "--json", "--config"}, flag) && !strings.Contains(string(page), `\fB`+flag+`\fP`) {
				t.Errorf("the manual lacks %s %s", name, flag)
			}
		}
	}
}

func TestUsageErrors(t *testing.T) {
	t.Parallel()
	mistakes := []string{"mvoe", "move", "move 42", "move 42 --to", "tune 42", "cleanup", "cleanup 42 --all", "enforce maybe", "check 42", "cutover 42 --timeout soon", "tune 42 --max-copy-rate fast"}
	for _, name := range commands(t) {
		mistakes = append(mistakes, name+" --no-such-flag")
		if !slices.Contains([]string{"cancel", "rollback", "cleanup", "discover"}, name) { // these take any number of arguments
			mistakes = append(mistakes, name+" one two three")
		}
	}
	for _, mistake := range mistakes {
		if r := run(t, strings.Fields(mistake)...).Expect(refusal.Usage, "--help"); r.Stdout != "" {
			t.Errorf("want nothing on stdout from %s", r)
		}
		wantJSONError(t, run(t, strings.Fields("--json "+mistake)...), refusal.Usage)
	}
	wantJSONError(t, run(t, "status", "--no-such-flag", "--json"), refusal.Usage)
	wantJSONError(t, run(t, "status", "--json").Expect(refusal.Usage, "there is no configuration file"), refusal.Usage)
}

func TestVersion(t *testing.T) {
	t.Parallel()
	var got struct{ Version string }
	run(t, "--version", "--json").Expect(refusal.Done).JSON(&got)
	if plain := run(t, "--version").Expect(refusal.Done); got.Version == "" || plain.Stdout != "bucketshift "+got.Version+"\n" {
		t.Fatalf("the version is %q in JSON, and %s", got.Version, plain)
	}
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	for typed, want := range map[string]string{
		"move ": "--to 42 7 9", "status 4": "42", "cutover ": "42 7 9", "cutover 42 ": "", "move 42 --to ": "s0 s1", "assign 43 ": "s0 s1", "enforce ": "off on",
	} {
		got := completions(c.Run(strings.Split("__complete "+typed, " ")...))
		if slices.Sort(got); strings.Join(got, " ") != want {
			t.Errorf("%q is completed by %q, want %s", typed, got, want)
		}
	}
	if got := completions(run(t, "__complete", "status", "")); len(got) > 0 {
		t.Errorf("without a configuration it offers %q", got)
	}
}

func TestCtrlCSaysHowToGoOn(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	writers := c.StartWriters("42")
	interrupt := func(args ...string) pgtest.Result {
		move := c.Start(append([]string{"move", "42", "--to", "s1", "--max-copy-rate", "1"}, args...))
		move.Await(hook.Planned)
		move.Signal(os.Interrupt)
		return move.Wait().Expect(refusal.Interrupted, "to resume, run: bucketshift move 42 --to s1", "bucketshift cancel 42")
	}
	interrupt("--hold").Expect(refusal.Interrupted, "--to s1 --hold\n")
	c.Must("status").Expect(refusal.Done, "MIGRATING")
	c.Must("cancel", "42")
	c.AssertNoLeftovers()

	wantJSONError(t, interrupt("--json"), refusal.Interrupted)
	c.Move("42", "s1", pgtest.Flags("--max-copy-rate", "0"))
	c.AssertHolds("s1", "42", writers.Stop())
}

func TestStatusMarksTheRoutesOfAShardThatDoesNotAnswer(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	c.Must("assign", "43", "s1")
	c.SetURL("s1", c.DB("s1").Server.URL("gone"))
	for line := range strings.Lines(c.Must("status").Expect(refusal.Done, "ACTIVE\n", "ACTIVE (unconfirmed").Stdout) {
		if strings.Contains(line, "ACTIVE") && strings.Contains(line, "s1") != strings.Contains(line, "unconfirmed") {
			t.Error(line)
		}
	}
	watch := c.Start([]string{"status", "--watch", "--json"})
	pgtest.Eventually(t, "a watch to warn each time", func() bool { return strings.Count(watch.Stdout(), "cannot connect to s1") > 1 })
	watch.Kill()
}

func TestAWatchGoesOnBesideAShardThatHangs(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	c.Must("assign", "43", "s1")
	link := network.To(t, c, "s1")
	watch := c.Start([]string{"status", "--watch", "--json"})
	defer watch.Kill()
	draws := func() int { return strings.Count(watch.Stdout(), `"routes"`) }
	pgtest.Eventually(t, "the first status", func() bool { return draws() > 0 })
	link.Swallow(network.Replies)
	pgtest.Eventually(t, "the watch to notice", func() bool { return strings.Contains(watch.Stdout(), "s1 does not answer in time") })
	// A watch that waited for the shard would have drawn once or twice by now.
	if out := watch.Stdout(); draws() < 4 || strings.Contains(out, "out of date") {
		t.Errorf("the watch was held up:\n%s", out)
	}
}

func TestStatusIdleAndWatch(t *testing.T) {
	t.Parallel()
	c := twoShards(t)
	c.Must("drain", "s1", "--yes", "--detach")
	c.Run("status", "--idle").Expect(refusal.Refused, "a rebalance is running", "rebalance 1 is running: 0 of")
	c.Must("rebalance", "--cancel")
	c.Must("status", "--idle")
	watch := c.Start([]string{"status", "--watch"})
	shows := func(p *pgtest.Process, text string) {
		pgtest.Eventually(t, "the watch to show "+text, func() bool { return strings.Contains(p.Stdout(), text) })
	}
	shows(watch, "ACTIVE")

	move := c.StartMove("42", "s1", pgtest.Flags("--hold"))
	shows(watch, "ready (held)")
	c.Run("status", "--idle").Expect(refusal.Refused, "a move is in progress")
	c.Must("status", "7", "--idle")
	gate := c.Start([]string{"status", "--idle", "--watch", "--json"})
	if shows(gate, `"ready"`); gate.Exited() {
		t.Fatal("the gate opened while a move is live")
	}

	c.Must("cutover", "42")
	move.Wait().Expect(refusal.Done)
	var last pgtest.Status
	for values := json.NewDecoder(strings.NewReader(gate.Wait().Expect(refusal.Done).Stdout)); values.More(); {
		if err := values.Decode(&last); err != nil {
			t.Fatal(err)
		}
	}
	if last.Move("42").Phase != "moved" {
		t.Fatalf("the gate opened at %+v", last)
	}
	shows(watch, "moved")
	watch.Signal(os.Interrupt)
	if r := watch.Wait().Expect(refusal.Interrupted); strings.Contains(r.Stdout+move.Stderr(), "\x1b") {
		t.Fatalf("a pipe was sent escape codes: %q", r.Stdout+move.Stderr())
	}
	history := c.Must("status", "42")
	if !regexp.MustCompile(`(?s)History of move 1:.*queued.*copying.*verifying.*ready.*moved`).MatchString(history.Stdout) {
		t.Fatalf("want the steps in order from %s", history)
	}
}

func TestABucketsNameCannotActOnATerminal(t *testing.T) {
	t.Parallel()
	const bucket = "acme\x1b[2J\a"
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: `max_pause = "20s"`})
	c.ExecAll("CREATE TABLE notes (bucket text, id int, PRIMARY KEY (bucket, id))")
	c.DB("s0").Exec("INSERT INTO notes VALUES ($1, 1)", bucket)
	for _, args := range [][]string{
		{"init"}, {"freeze", bucket}, {"move", bucket, "--to", "s1"}, {"status"}, {"status", bucket}, {"cancel", bucket}, {"cleanup", bucket, "--now"},
	} {
		r := c.Run(args...)
		if shown := r.Stdout + r.Stderr; strings.ContainsAny(shown, "\x1b\a") || !strings.Contains(shown, `acme\x1b[2J\a`) {
			t.Errorf("%s printed %q", args[0], shown)
		}
	}
	if phase := c.Status().Move(bucket).Phase; phase != "done" {
		t.Fatalf("the move is %s", phase)
	}
}
