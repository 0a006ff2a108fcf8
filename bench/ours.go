package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/client"
)

// run runs the binary, and returns its peak resident memory in bytes: 0 where there is no /proc.
func (s *site) run(ctx context.Context, args ...string) (peak int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var log bytes.Buffer
	cmd := exec.CommandContext(ctx, s.binary, append(args, "--config", s.configPath)...)
	cmd.Env, cmd.Stderr = s.env, &log
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("%w; make build makes the binary", err)
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			if err != nil {
				return 0, fmt.Errorf("bucketshift %s: %w\n%s", strings.Join(args, " "), err, &log)
			}
			return peak, nil
		case <-time.After(20 * time.Millisecond):
			peak = max(peak, highWater(cmd.Process.Pid))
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

func (s *site) command(args ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := s.run(ctx, args...)
		return err
	}
}

// shipped is bucketshift as users get it: the binary with its defaults, and the Go client.
type shipped struct {
	*site
	client *client.Client
	flags  []string // of move
	held   *task
	peak   int64 // of the last move
}

func (s *site) openOurs(ctx context.Context) (design, error) {
	c, err := client.New(client.Config{
		Shards: map[string]string{"s0": s.sides[0].url, "s1": s.sides[1].url}, Catalog: s.sides[0].url, ConfigurePool: configureApp,
	})
	if err != nil {
		return nil, err
	}
	return &shipped{site: s, client: c}, app{c.Pool("s0"), c.Pool("s1")}.warm(ctx)
}

func (o *shipped) close() {
	o.held.abandon()
	o.client.Close()
}

func (o *shipped) write(ctx context.Context, tenant int64, work func(pgx.Tx) error) error {
	return o.client.Write(ctx, strconv.FormatInt(tenant, 10), work)
}

func (s *site) moveArgs(more ...string) []string {
	return append([]string{"move", scope.Bucket, "--to", shardNames[1-s.owner]}, more...)
}

func (o *shipped) move(ctx context.Context) (err error) {
	if o.peak, err = o.run(ctx, o.moveArgs(o.flags...)...); err == nil {
		o.owner = 1 - o.owner
	}
	return err
}

func (o *shipped) start(ctx context.Context) error {
	args := o.moveArgs("--hold")
	o.held = background(ctx, func(ctx context.Context) (err error) {
		o.peak, err = o.run(ctx, args...)
		return err
	})
	return nil
}

func (o *shipped) ready(ctx context.Context) error {
	waiting := background(ctx, func(ctx context.Context) error {
		return await(ctx, o.sides[0].db, 10*time.Millisecond, `SELECT EXISTS (SELECT FROM bucketshift.move WHERE live AND phase = 'ready')`)
	})
	defer waiting.abandon()
	select {
	case <-waiting.done:
		return waiting.err
	case <-o.held.done:
		return cmp.Or(o.held.err, errors.New("the held move has ended"))
	}
}

func (o *shipped) cutOver(ctx context.Context) error {
	err := inOrder(ctx, o.command("cutover", scope.Bucket, "--timeout", patience.String()), o.held.wait)
	if err == nil {
		o.owner = 1 - o.owner
	}
	return err
}
