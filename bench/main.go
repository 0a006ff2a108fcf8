// Bench measures bucketshift against the trigger design, a subscription, and the limits of the servers.
// docs/internals/benchmark.md has the method.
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

	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
)

// plan sizes a run.
type plan struct {
	SmallRows        int64         `json:"small_rows"` // of a tenant of the realistic database, and where only the guard is measured
	Rows             int64         `json:"rows"`
	Tables           int           `json:"tables"`
	Schemas          int           `json:"schemas"`
	TinyTenants      int64         `json:"tiny_tenants"`
	Tenants          int64         `json:"tenants"` // of a group
	Rate             float64       `json:"rate"`    // transactions a second on the realistic database
	RoundTrips       []roundTrip   `json:"round_trips_ms"`
	NearAndFar       [2]roundTrip  `json:"near_and_far_ms"` // between which round trips are counted
	RowBytes         int64         `json:"row_bytes"`
	TransactionBytes int64         `json:"transaction_bytes"`
	ResultBytes      int64         `json:"result_bytes,omitempty"`
	Sessions         int           `json:"sessions,omitempty"` // idle ones, in the proxy
	Backlog          int           `json:"backlog"`
	Cutovers         int           `json:"cutovers"`
	Rounds           int           `json:"rounds"`
	Window           time.Duration `json:"window_ns"`
	Limit            time.Duration `json:"limit_ns"` // of one move
	SectionLimit     time.Duration `json:"section_limit_ns"`
}

var standard = plan{
	SmallRows: 10_000, Rows: 1_000_000, Tables: 100, Schemas: 100, TinyTenants: 10_000, Tenants: 5000, Rate: 300,
	RoundTrips: []roundTrip{0, usualTrip, 10, 30}, NearAndFar: [2]roundTrip{10, 30},
	RowBytes: 100 << 20, TransactionBytes: 256 << 20, ResultBytes: 1 << 30, Sessions: 1000,
	Backlog: 100_000, Cutovers: 10, Rounds: 3, Window: time.Second, Limit: 30 * time.Second, SectionLimit: 6 * time.Minute,
}

// full has enough cutovers for a p99.
func full(p plan) plan {
	p.TransactionBytes, p.Cutovers, p.Rounds, p.Window = 1<<30, 100, 5, 2*time.Second
	p.Schemas, p.Limit, p.SectionLimit = 500, 3*time.Minute, 30*time.Minute
	return p
}

// experiment is how a section is measured, and what it is to show.
type experiment struct {
	name    string
	measure func(ctx context.Context, l *lab, out *section) error
	targets func(s *section) []target
}

var experiments = []experiment{
	{"first", measureFirstMoves, firstTargets},
	{"tables", measureWrittenTables, tablesTargets},
	{"trips", measureRoundTrips, tripsTargets},
	{"live", measureLive, liveTargets},
	{"guard", measureGuard, guardTargets},
	{"held", measureHeld, heldTargets},
	{"pinned", measurePinned, pinnedTargets},
	{"enforce", measureEnforce, enforceTargets},
	{"idle", measureIdle, idleTargets},
	{"cpu", measureSourceCPU, cpuTargets},
	{"hot", measureHotCatchUp, catchUpTargets("hot", 2)},
	{"uniform", measureUniformCatchUp, catchUpTargets("uniform", 1.3)},
	{"reread", measureRereads, rereadTargets},
	{"reads", measureReads, readsTargets},
	{"child", measureChildReads, childTargets},
	{"backlog", measureBacklogReads, backlogTargets},
	{"standby", measureStandby, standbyTargets},
	{"slot", measureLostSlot, slotTargets},
	{"memory", measureMemory, memoryTargets},
	{"group", measureGroup, groupTargets},
	{"tenfold", measureTenfoldGroup, tenfoldTargets},
	{"split", measureSplit, splitTargets},
	{"intervals", measureIntervals, intervalsTargets},
	{"ranged", measureRangedMoves, rangedTargets},
	{"database", measureDatabase, databaseTargets},
	{"schemas", measureSchemas, schemasTargets},
	{"estimate", measureEstimates, estimateTargets},
	{"proxy", measureProxy, proxyTargets},
	{"dump", measureDump, dumpTargets},
}

type options struct {
	plan        plan
	experiments []experiment
	binary, out string
	servers     [2]string
	chatter     io.Writer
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
	isFull := flags.Bool("full", false, "more samples, and longer limits")
	only := flags.String("only", strings.Join(names, ","), "the `sections` to run, in this order; the others keep their results, and none only draws them again")
	flags.StringVar(&o.binary, "binary", "bin/bucketshift", "the `program` to measure")
	flags.StringVar(&o.out, "out", "bin/bench", "the `directory` for tables, JSON and plots")
	flags.StringVar(&o.servers[0], "source", "", "a superuser's `URL` of a server to make scratch databases on; by default one is started")
	flags.StringVar(&o.servers[1], "target", "", "the same, for the second server (`URL`)")
	verbose := flags.Bool("v", false, "show the log of the program")
	rows := flags.Int64("rows", 0, "the size of the narrow table's tenant; other large sizes follow from it")
	rounds := flags.Int("rounds", 0, "repeats of each measurement")
	schemas := flags.Int("schemas", 0, "tenants' schemas on the source")
	backlog := flags.Int("backlog", 0, "transactions to catch up on")
	cutovers := flags.Int("cutovers", 0, "first moves at a round trip of 2 ms, up to 500")
	limit := flags.Duration("limit", 0, "after this long, a move is reported as one that did not end")
	sectionLimit := flags.Duration("section-limit", 0, "the same, for a whole section")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if flags.NArg() > 0 || min(*rows, int64(*schemas), int64(*rounds), int64(*backlog), int64(*cutovers), int64(*limit), int64(*sectionLimit)) < 0 {
		return o, errors.New("it takes only flags, and no count or time may be negative; -h lists them")
	}
	if *cutovers > 500 || *rounds > 100 || *rows > 0 && *rows < 1000 {
		return o, errors.New("give at most 500 -cutovers, at most 100 -rounds, and at least 1000 -rows")
	}
	o.plan, o.chatter = standard, io.Discard
	if *isFull {
		o.plan = full(standard)
	}
	if *verbose {
		o.chatter = os.Stderr
	}
	p := &o.plan
	p.Rows, p.Rounds, p.Cutovers = cmp.Or(*rows, p.Rows), cmp.Or(*rounds, p.Rounds), cmp.Or(*cutovers, p.Cutovers)
	p.Schemas = cmp.Or(*schemas, p.Schemas)
	p.Backlog, p.Limit, p.SectionLimit = cmp.Or(*backlog, p.Backlog), cmp.Or(*limit, p.Limit), cmp.Or(*sectionLimit, p.SectionLimit)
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
	l, err := openLab(ctx, o)
	if err != nil {
		return nil, err
	}
	var failures error
	for _, e := range o.experiments {
		fmt.Fprintf(log, "%s: ", e.name)
		s := &section{Name: e.name, Machine: l.machine, Began: time.Now().Truncate(time.Second), Plan: o.plan}
		limited, cancel := context.WithTimeout(ctx, l.SectionLimit)
		took, err := timed(limited, func(ctx context.Context) error { return e.measure(ctx, l, s) })
		s.Seconds, s.Finished = rounded(took.Seconds()), err == nil
		s.Overran = err != nil && errors.Is(limited.Err(), context.DeadlineExceeded)
		cancel()
		if len(s.Measures) > 0 || len(s.Unended) > 0 || s.Overran {
			r.put(s)
			err = errors.Join(err, r.save(o.out))
		}
		fmt.Fprintln(log, took.Round(time.Second))
		if err != nil {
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
