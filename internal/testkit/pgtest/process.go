package pgtest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
)

// Option changes how a command is started.
type Option func(*launch)

type launch struct {
	args, env, faults []string
	holds             []hook.Step
	stdin, program    string
}

// HoldAt holds the process whenever it comes to one of these steps, until Release.
func HoldAt(steps ...hook.Step) Option {
	return func(l *launch) { l.holds = append(l.holds, steps...) }
}

// Break makes the process break these rules.
func Break(faults ...hook.Fault) Option {
	return func(l *launch) {
		for _, fault := range faults {
			l.faults = append(l.faults, string(fault))
		}
	}
}

// Flags adds arguments.
func Flags(args ...string) Option { return func(l *launch) { l.args = append(l.args, args...) } }

// Env adds NAME=value entries to the environment.
func Env(entries ...string) Option { return func(l *launch) { l.env = append(l.env, entries...) } }

// Program runs this build of bucketshift in place of Binary.
func Program(path string) Option { return func(l *launch) { l.program = path } }

// Stdin gives the process this input.
func Stdin(text string) Option { return func(l *launch) { l.stdin = text } }

// Process is a running bucketshift. It is killed when the test ends, and its output is logged if the test failed.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	gate           *gate
	exited         chan struct{}
}

// Start runs bucketshift with these arguments and no configuration file.
func Start(t testing.TB, args []string, options ...Option) *Process {
	t.Helper()
	var l launch
	for _, option := range append([]Option{Flags(args...)}, options...) {
		option(&l)
	}
	if l.program == "" {
		l.program = Binary(t)
	}
	p := &Process{t: t, gate: openGate(t, l.holds), exited: make(chan struct{})}
	p.cmd = exec.CommandContext(context.Background(), l.program, l.args...)
	p.cmd.Env = append(localpg.Environ(), "PGBIN="+os.Getenv("PGBIN"), "BUCKETSHIFT_CONFIG=", "GORACE=atexit_sleep_ms=0",
		hook.SocketVariable+"="+p.gate.socket(), hook.FaultsVariable+"="+strings.Join(l.faults, ","))
	p.cmd.Env = append(p.cmd.Env, l.env...)
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = strings.NewReader(l.stdin), &p.stdout, &p.stderr
	p.cmd.WaitDelay = 5 * time.Second
	p.cmd.SysProcAttr = localpg.ChildAttributes()
	must(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // the status is read from ProcessState
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if strings.Contains(p.Stderr(), "WARNING: DATA RACE") {
			t.Errorf("%s has a data race", p)
		}
		if t.Failed() && (p.Stderr() != "" || p.cmd.ProcessState.ExitCode() != 0) {
			t.Log(p.Wait())
		}
	})
	return p
}

// Start runs bucketshift with the cluster's configuration, and does not wait for it.
func (c *Cluster) Start(args []string, options ...Option) *Process {
	c.t.Helper()
	return Start(c.t, args, append([]Option{Env("BUCKETSHIFT_CONFIG=" + c.ConfigPath)}, options...)...)
}

// Run runs a command to its end, whatever its exit status.
func (c *Cluster) Run(args ...string) Result {
	c.t.Helper()
	return c.Start(args).Wait()
}

// Must runs a command that has to succeed.
func (c *Cluster) Must(args ...string) Result {
	c.t.Helper()
	return c.Run(args...).Expect(refusal.Done)
}

// StartAt starts a command, and returns it when it is held at the step.
func (c *Cluster) StartAt(step hook.Step, args ...string) *Process {
	c.t.Helper()
	p := c.Start(args, HoldAt(step))
	p.Await(step)
	return p
}

// StartMove starts "move BUCKET --to SHARD --json".
func (c *Cluster) StartMove(bucket, to string, options ...Option) *Process {
	c.t.Helper()
	return c.Start([]string{"move", bucket, "--to", to, "--json"}, options...)
}

// StartMoveAt is StartMove, and returns the command when it is held at the step.
func (c *Cluster) StartMoveAt(step hook.Step, bucket, to string) *Process {
	c.t.Helper()
	return c.StartAt(step, "move", bucket, "--to", to, "--json")
}

// Move runs a move that has to succeed, and returns what it printed.
func (c *Cluster) Move(bucket, to string, options ...Option) (move Move) {
	c.t.Helper()
	c.StartMove(bucket, to, options...).Wait().Expect(refusal.Done).JSON(&move)
	return move
}

// Hold starts a move with --hold, and returns it when it is ready.
func (c *Cluster) Hold(bucket, to string, options ...Option) *Process {
	c.t.Helper()
	p := c.StartMove(bucket, to, append(options, Flags("--hold"))...)
	p.Await(hook.Ready)
	return p
}

func (p *Process) String() string { return "bucketshift " + strings.Join(p.cmd.Args[1:], " ") }

// Pid is the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Stdout is what the process has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is what the process has logged so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// HoldAt holds the process at these steps from now on.
func (p *Process) HoldAt(steps ...hook.Step) { p.gate.hold(steps) }

// Reached is Await without the wait.
func (p *Process) Reached(step hook.Step) bool { return p.gate.reached(step) }

// Await waits until the process is held at the step. For a step without a hold, having passed it is enough.
func (p *Process) Await(step hook.Step) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("%s to reach %s", p, step), func() bool {
		exited := p.Exited() // read first: a process may pass the step and exit between the two
		reached := p.gate.reached(step)
		if exited && !reached {
			p.t.Fatalf("%s ended before %s", p, step)
		}
		return reached
	})
}

// Release lets the process pass the step, now and later.
func (p *Process) Release(step hook.Step) { p.gate.release(step, true) }

// Next lets the process pass the step now, and holds it when it comes there again.
func (p *Process) Next(step hook.Step) { p.gate.release(step, false) }

// Count is how often the process has come to the step.
func (p *Process) Count(step hook.Step) int { return p.gate.count(step) }

// Kill sends SIGKILL and waits for the process to end.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.exited
}

// Stop sends SIGSTOP.
func (p *Process) Stop() { p.Signal(syscall.SIGSTOP) }

// Continue sends SIGCONT.
func (p *Process) Continue() { p.Signal(syscall.SIGCONT) }

// Signal sends any signal; os.Interrupt is Ctrl-C.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(signal))
}

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		_ = p.cmd.Process.Signal(syscall.SIGQUIT) // puts its stacks into the output
		select {
		case <-p.exited:
		case <-time.After(time.Second):
		}
		p.t.Fatalf("gave up waiting for %s to end", p)
	}
	return Result{Status: refusal.Status(p.cmd.ProcessState.ExitCode()), Stdout: p.Stdout(), Stderr: p.Stderr(), t: p.t, command: p.String()}
}

// Result is how a command ended.
type Result struct {
	Status         refusal.Status // -1 after a signal
	Stdout, Stderr string

	t       testing.TB
	command string
}

func (r Result) String() string {
	return fmt.Sprintf("%s: exit status %d\n--- stdout\n%s--- stderr\n%s", r.command, r.Status, r.Stdout, r.Stderr)
}

// Expect requires this exit status, and each of the texts on stdout or stderr.
func (r Result) Expect(status refusal.Status, texts ...string) Result {
	r.t.Helper()
	if r.Status != status {
		r.t.Fatalf("want exit status %d from %s", status, r)
	}
	for _, text := range texts {
		if !strings.Contains(r.Stdout, text) && !strings.Contains(r.Stderr, text) {
			r.t.Fatalf("want %q from %s", text, r)
		}
	}
	return r
}

// JSON decodes stdout.
func (r Result) JSON(into any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), into); err != nil {
		r.t.Fatalf("%v in %s", err, r)
	}
}

// output can be read while the process writes.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}
