package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/client"
)

// outcome is what one run of the binary leaves to be measured.
type outcome struct {
	peak     int64   // resident memory in bytes; 0 where there is no /proc
	PauseMS  float64 `json:"pause_ms"`
	Estimate figures `json:"estimate"` // of a dry run
}

// run runs the binary. If ctx ends first, the binary is interrupted as by Ctrl-C.
func (s *site) run(ctx context.Context, args ...string) (outcome, error) {
	var printed bytes.Buffer
	result, err := s.runTo(ctx, &printed, slices.Concat(args, []string{"--json"})...)
	if err != nil {
		return result, fmt.Errorf("%w%s", err, &printed)
	}
	if args[0] == "move" {
		err = json.Unmarshal(printed.Bytes(), &result)
	}
	return result, err
}

func (s *site) runTo(ctx context.Context, stdout io.Writer, args ...string) (result outcome, err error) {
	var log bytes.Buffer
	cmd := exec.CommandContext(ctx, s.binary, slices.Concat(args, []string{"--config", s.configPath})...)
	cmd.Env, cmd.Stdout, cmd.Stderr = s.env, stdout, io.MultiWriter(&log, s.chatter)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 10*time.Second
	if err := s.moverCores.run(cmd.Start); err != nil {
		return result, fmt.Errorf("%w; make build makes the binary", err)
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			if err != nil {
				return result, fmt.Errorf("bucketshift %s: %w\n%s", strings.Join(args, " "), err, &log)
			}
			return result, nil
		case <-time.After(20 * time.Millisecond):
			result.peak = max(result.peak, highWater(cmd.Process.Pid))
		}
	}
}

// highWater does not use rusage, where a child starts out with the peak of its parent.
func highWater(pid int) int64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	line, _, _ = strings.Cut(line, "kB")
	kilobytes, _ := strconv.ParseInt(strings.TrimSpace(line), 10, 64)
	return kilobytes << 10
}

func (s *site) command(args ...string) step {
	return func(ctx context.Context) error {
		_, err := s.run(ctx, args...)
		return err
	}
}

func (s *site) bucket() string {
	if s.subject.ranged {
		return fmt.Sprint(s.tenant, "..", s.tenant+1)
	}
	return strconv.FormatInt(s.tenant, 10)
}

// shipped is bucketshift as users get it: the binary with its defaults, and the Go client.
type shipped struct {
	*site
	client *client.Client // nil where nobody writes through it
	held   *task
	last   outcome // of the last move
}

// withBinary runs work on fresh databases, with no application.
func (l *lab) withBinary(ctx context.Context, of subject, work func(ctx context.Context, o *shipped) error) error {
	return l.withSite(ctx, of, func(ctx context.Context, s *site) error {
		o := &shipped{site: s}
		defer func() { o.held.abandon() }()
		return work(ctx, o)
	})
}

func (s *site) withClient(work func(*shipped) error) error {
	c, err := client.New(client.Config{
		Shards: map[string]string{s.source.shard: s.source.url, s.target.shard: s.target.url}, Catalog: s.source.url, ConfigurePool: configureApp,
	})
	if err != nil {
		return err
	}
	defer c.Close()
	o := &shipped{site: s, client: c}
	defer func() { o.held.abandon() }()
	return work(o)
}

func (o *shipped) app() app { return app{o.client.Pool(o.source.shard), o.client.Pool(o.target.shard)} }

func (o *shipped) write(ctx context.Context, tenant int64, work func(pgx.Tx) error) error {
	return o.client.Write(ctx, strconv.FormatInt(tenant, 10), work)
}

// outlast keeps the binary from giving a cutover up before the benchmark does.
func (o *shipped) outlast() string { return "--timeout=" + (2 * o.Limit).String() }

func (o *shipped) move(ctx context.Context) (err error) {
	if o.last, err = o.run(ctx, "move", o.bucket(), "--to", o.target.shard, o.outlast()); err == nil {
		o.owner = o.target
	}
	return err
}

// start also resumes. The driver outlives ctx, until cutOver or stop.
func (o *shipped) start(ctx context.Context) error {
	o.held = background(context.WithoutCancel(ctx), func(ctx context.Context) (err error) {
		o.last, err = o.run(ctx, "move", o.bucket(), "--to", o.target.shard, "--hold")
		return err
	})
	return nil
}

// stop interrupts the driver. The move keeps its slot.
func (o *shipped) stop(context.Context) error {
	o.held.abandon()
	return nil
}

// whileHeld runs work, unless the driver ends first.
func (o *shipped) whileHeld(work step) step {
	return func(ctx context.Context) error {
		working := background(ctx, work)
		defer working.abandon()
		select {
		case <-working.done:
			return working.err
		case <-o.held.done:
			return cmp.Or(o.held.err, errors.New("the held move has ended"))
		}
	}
}

// awaitMove reads the catalog, since a process of status for each look would take the move's CPU.
func (o *shipped) awaitMove(condition string) step {
	return o.whileHeld(func(ctx context.Context) error {
		return await(ctx, o.source.db, 10*time.Millisecond, `SELECT EXISTS (SELECT FROM bucketshift.move WHERE live AND `+condition+`)`)
	})
}

func (o *shipped) ready(ctx context.Context) error { return o.awaitMove("phase = 'ready'")(ctx) }

func (o *shipped) cutOver(ctx context.Context) error {
	err := inOrder(ctx, o.command("cutover", o.bucket(), o.outlast()), o.held.wait)
	if err == nil {
		o.owner = o.target
	}
	return err
}
