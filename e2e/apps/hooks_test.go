package apps

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// Each hook notes its input, and then does what a file of its name says, if there is one.
const (
	hookScript = "#!/bin/sh\ncat >>calls\nif [ -f \"$1\" ]; then . \"./$1\"; fi\n"
	bothHooks  = "[hooks]\nbefore_cutover = ['./note', 'before']\nafter_cutover = ['./note', 'after']\n"
)

type hooked struct {
	*pgtest.Cluster
	t *testing.T
}

func (h hooked) path(name string) string { return filepath.Join(filepath.Dir(h.ConfigPath), name) }

func (h hooked) write(name, text string) {
	must(h.t, os.WriteFile(h.path(name), []byte(text), 0o700))
}

// calls returns those since it was last asked, each as: hook outcome buckets source>target owner.
func (h hooked) calls() (calls []string) {
	h.t.Helper()
	text, _ := os.ReadFile(h.path("calls")) // there may have been none
	h.write("calls", "")
	for line := range strings.Lines(string(text)) {
		var in struct {
			Hook, Outcome, Source, Target, Owner string
			Buckets                              []string
		}
		must(h.t, json.Unmarshal([]byte(line), &in))
		slices.Sort(in.Buckets)
		calls = append(calls, strings.Join([]string{strings.TrimSuffix(in.Hook, "_cutover"), in.Outcome, strings.Join(in.Buckets, ","), in.Source + ">" + in.Target, in.Owner}, " "))
	}
	return calls
}

func (h hooked) wantCalls(want ...string) {
	h.t.Helper()
	if got := h.calls(); !slices.Equal(got, want) {
		h.t.Fatalf("the hooks' calls were %q, want %q", got, want)
	}
}

// hang has before_cutover run a script that never ends and notes a process's id. It returns a function that waits for that.
func (h hooked) hang(script string) func() int {
	h.write("pid", "")
	h.write("before", script)
	return func() (pid int) {
		pgtest.Eventually(h.t, "before_cutover to run", func() bool {
			text, _ := os.ReadFile(h.path("pid"))
			pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
			return pid > 0
		})
		return pid
	}
}

func (h hooked) awaitEnd(pid int) {
	pgtest.Eventually(h.t, "the hook's child to end", func() bool {
		stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat") // nothing may reap it
		return syscall.Kill(pid, 0) != nil || strings.Contains(string(stat), ") Z ")
	})
}

func TestHooks(t *testing.T) {
	t.Parallel()
	const (
		odd     = `$(touch x); "a'`
		before  = "before pending a s0>s1 s0"
		givenUp = "after given_up a s0>s1 s0"
		moved   = "after moved a s0>s1 s1"
	)
	h := hooked{pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: patientPause + bothHooks}), t}
	s0, s1 := h.DB("s0"), h.DB("s1")
	h.ExecAll(`CREATE TABLE notes (bucket text PRIMARY KEY)`)
	s0.Exec(`INSERT INTO notes VALUES ('a'), ('b'), ($1)`, odd)
	h.SetURL("s1", s1.URL+"&password=hunter2")
	h.Must("init")
	move := []string{"move", "a", "--to", "s1"}

	t.Log("a missing program is found before the copy")
	h.Run("check").Expect(refusal.Refused, "before_cutover cannot be run")
	h.Run(move...).Expect(refusal.Refused, "before_cutover cannot be run")
	h.AssertNoLeftovers()
	h.write("note", hookScript)

	t.Log("a failing before_cutover holds the move")
	h.write("before", "yes | head -n 100000; echo no way with hunter2 >&2; exit 7")
	h.Run(move...).Expect(refusal.Refused, "before_cutover failed: exit status 7", "no way with (hidden)", "bucketshift cutover a")
	h.wantCalls(before, givenUp)
	if m := h.Status().Move("a"); m.Phase != "ready" || !m.Live {
		t.Fatalf("the move is %+v", m)
	}

	t.Log("so does one that outlasts its timeout")
	h.Configure(patientPause + bothHooks + "timeout = '1s'\n")
	h.write("before", "sleep 600")
	h.Run(move...).Expect(refusal.Refused, "before_cutover failed: killed after its timeout, 1s")
	h.calls() // on a busy machine after_cutover may time out too
	h.Configure(patientPause + bothHooks)

	t.Log("writers go on meanwhile, and Ctrl-C ends all that it has started")
	running := h.hang("sleep 600 & echo $! >pid; wait")
	driver := h.Start(move)
	pid := running()
	h.calls()
	h.AwaitWaitingFor("a", "before_cutover")
	s0.Exec(`SET lock_timeout = 1; SELECT bucketshift.enter('a')`)
	driver.Signal(os.Interrupt)
	driver.Wait().Expect(refusal.Interrupted)
	h.awaitEnd(pid)
	h.wantCalls(givenUp)

	t.Log("a cancel runs the after_cutover that a killed driver has left, and does not depend on it")
	running = h.hang("echo $$ >pid; exec sleep 600")
	driver = h.Start(move)
	pid = running()
	driver.Kill()
	if runtime.GOOS != "linux" { // only there does it die with its driver
		must(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	h.awaitEnd(pid)
	h.write("before", "")
	h.write("after", "exit 1")
	h.Run("cancel", "a").Expect(refusal.Done, "after_cutover failed")
	h.wantCalls(before, givenUp, givenUp, givenUp)

	t.Log("after a cutover, the move is not finished until after_cutover has succeeded")
	h.Run(move...).Expect(refusal.Unfinished, "is cut over", "after_cutover failed")
	if got := slices.Compact(h.calls()); !slices.Equal(got, []string{before, moved}) {
		t.Fatalf("the hooks' calls were %q", got)
	}
	h.write("after", "")
	h.Configure(patientPause)
	h.Run(move...).Expect(refusal.Unfinished, "after_cutover is due")
	h.Configure(patientPause + bothHooks)
	h.Must(move...)
	h.wantCalls(moved)
	h.Must("cleanup", "a", "--now")

	t.Log("of a wave, each bucket is told its own outcome, and a try that backs off counts")
	driver = h.Start([]string{"move", "b", odd, "--to", "s1"}, pgtest.HoldAt(hook.BeforeFence))
	driver.Await(hook.BeforeFence)
	inside := s0.Session(`BEGIN; SELECT bucketshift.enter('b')`)
	driver.HoldAt(hook.Routed)
	driver.Release(hook.BeforeFence)
	driver.Await(hook.Routed)
	inside.Exec(`COMMIT`)
	driver.Release(hook.Routed)
	driver.Wait().Expect(refusal.Done)
	h.wantCalls("before pending "+odd+",b s0>s1 s0", "after moved "+odd+" s0>s1 s1", "after given_up b s0>s1 s0", "before pending b s0>s1 s0", "after moved b s0>s1 s1")
	h.AssertNoLeftovers()
}
