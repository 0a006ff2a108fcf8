// Bench measures bucketshift against the trigger design, a subscription, and the limits of the servers.
// docs/benchmark.md has the method.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/bucketshift/bucketshift/internal/localpg"
)

// plan sizes a run.
type plan struct {
	SmallRows        int64         `json:"small_rows"`
	Rows             int64         `json:"rows"`
	LargeRows        int64         `json:"large_rows"`
	TransactionBytes int64         `json:"transaction_bytes"`
	Backlog          int           `json:"backlog"`
	Cutovers         int           `json:"cutovers"`
	TriggerCutovers  int           `json:"trigger_cutovers"`
	Rounds           int           `json:"rounds"`
	Window           time.Duration `json:"window_ns"`
}

var (
	quick = plan{
		SmallRows: 10_000, Rows: 500_000, LargeRows: 1_000_000, TransactionBytes: 128 << 20,
		Backlog: 50_000, Cutovers: 10, TriggerCutovers: 5, Rounds: 2, Window: time.Second,
	}
	full = plan{
		SmallRows: 10_000, Rows: 1_000_000, LargeRows: 10_000_000, TransactionBytes: 1 << 30,
		Backlog: 100_000, Cutovers: 100, TriggerCutovers: 100, Rounds: 5, Window: 2 * time.Second,
	}
)

type experiment struct {
	name    string
	measure func(ctx context.Context, l *lab, out *section) error
}

var experiments = []experiment{
	{"pause", measurePause},
	{"live", measureLive},
	{"cost", measureCost},
	{"copy", measureCopy},
	{"catchup", measureCatchUp},
	{"longtx", measureLongTransaction},
	{"scale", measureScale},
	{"huge", measureHugeTransaction},
}

type options struct {
	plan        plan
	experiments []experiment
	binary, out string
	servers     [2]string
}

func main() {
	o, err := parse(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	r, err := run(ctx, o, os.Stderr)
	stop()
	if r != nil {
		fmt.Print(r.tables())
	}
	if err = errors.Join(err, localpg.Cleanup()); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parse(args []string) (o options, err error) {
	var names []string
	for _, e := range experiments {
		names = append(names, e.name)
	}
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	isFull := flags.Bool("full", false, "the full sizes and counts")
	only := flags.String("only", strings.Join(names, ","), "the `sections` to run, in this order; the others keep their results, and none only draws them again")
	flags.StringVar(&o.binary, "binary", "bin/bucketshift", "the `program` to measure")
	flags.StringVar(&o.out, "out", "bin/bench", "the `directory` for tables, JSON and plots")
	flags.StringVar(&o.servers[0], "source", "", "a superuser's `URL` of a server to make scratch databases on; by default one is started")
	flags.StringVar(&o.servers[1], "target", "", "the same, for the second server (`URL`)")
	rows := flags.Int64("rows", 0, "the size of the middle bucket")
	rounds := flags.Int("rounds", 0, "repeats of each measurement")
	backlog := flags.Int("backlog", 0, "transactions to catch up on")
	cutovers := flags.Int("cutovers", 0, "cutovers by bucketshift at each size")
	triggerCutovers := flags.Int("trigger-cutovers", 0, "cutovers by the trigger design at each size, up to -cutovers")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if flags.NArg() > 0 || min(*rows, int64(*rounds), int64(*backlog), int64(*cutovers), int64(*triggerCutovers)) < 0 {
		return o, errors.New("it takes only flags, and no count may be negative; -h lists them")
	}
	if o.plan = quick; *isFull {
		o.plan = full
	}
	p := &o.plan
	p.Rows, p.Rounds, p.Cutovers = cmp.Or(*rows, p.Rows), cmp.Or(*rounds, p.Rounds), cmp.Or(*cutovers, p.Cutovers)
	p.Backlog = cmp.Or(*backlog, p.Backlog)
	p.TriggerCutovers = min(cmp.Or(*triggerCutovers, p.TriggerCutovers), p.Cutovers)
	for name := range strings.FieldsSeq(strings.ReplaceAll(*only, ",", " ")) {
		i := slices.Index(names, name)
		if i < 0 {
			return o, fmt.Errorf("there is no section %q; use %s", name, strings.Join(names, ", "))
		}
		o.experiments = append(o.experiments, experiments[i])
	}
	return o, nil
}

// run saves after each section. One that fails or is interrupted keeps the samples that had passed their check.
func run(ctx context.Context, o options, log io.Writer) (*results, error) {
	r, err := loadResults(o.out)
	if err != nil {
		return nil, err
	}
	if len(o.experiments) == 0 {
		return r, r.save(o.out)
	}
	l, err := openLab(ctx, o.plan, o.binary, o.servers)
	if err != nil {
		return nil, err
	}
	var failures error
	for _, e := range o.experiments {
		fmt.Fprintf(log, "%s: ", e.name)
		s := &section{Name: e.name, Machine: l.machine, Began: time.Now().Truncate(time.Second), Plan: o.plan}
		took, err := timed(ctx, func(ctx context.Context) error { return e.measure(ctx, l, s) })
		if s.Seconds, s.Finished = rounded(took.Seconds()), err == nil; len(s.Measures) > 0 {
			r.put(s)
			err = errors.Join(err, r.save(o.out))
		}
		if fmt.Fprintln(log, took.Round(time.Second)); err != nil {
			fmt.Fprintln(log, err)
			failures = errors.Join(failures, fmt.Errorf("section %s did not finish", e.name))
		}
		if ctx.Err() != nil {
			break
		}
	}
	fmt.Fprintln(log, "tables, JSON and plots are in", o.out)
	return r, failures
}
