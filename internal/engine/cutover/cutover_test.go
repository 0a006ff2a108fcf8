package cutover_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/engine/cutover"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
	"github.com/bucketshift/bucketshift/sql"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

type shard struct {
	*pgtest.DB
	pool *pgxpool.Pool
}

func newShard(t *testing.T, name string) shard {
	db := pgtest.NewDB(t)
	must(t, sql.Install(t.Context(), db.Connect(), sql.Identity{Name: name, Space: keyspace.Space{Kind: keyspace.Integer}}))
	pool, err := pgxpool.New(t.Context(), db.URL)
	must(t, err)
	t.Cleanup(pool.Close)
	return shard{db, pool}
}

// enter is what a writer is told at once: "" if it may write, and otherwise a SQLSTATE.
func (s shard) enter(bucket string) string {
	return pg.Code(s.Try(fmt.Sprintf("SET lock_timeout = 1; SELECT bucketshift.enter('%s')", bucket)))
}

// move has the real guards of a move that is ready. Its copy has no rows, and reports what the case has chosen.
type move struct {
	t              *testing.T
	source, target shard
	claim          fence.Claim
	buckets        []string
	fence          *pgxpool.Conn
	interrupt      context.CancelFunc

	limit                        time.Duration
	proofs                       []cutover.Proof // of each Prove; the last repeats
	redefined, touched, unwanted bool
	at                           map[string]func() error // runs at the start of a step
	steps                        []string
}

func (m *move) step(name string) error {
	m.steps = append(m.steps, name)
	if action := m.at[name]; action != nil {
		return action()
	}
	return nil
}

func (m *move) Stop(ctx context.Context, try fence.Try) (cutover.Pause, error) {
	pause, err := m.claim.Fence(ctx, m.fence, "s1", try, m.limit)
	if err != nil {
		return nil, err
	}
	return pause, nil
}

func (m *move) Offer(tx *pipeline.Tx, try fence.Try, wave fence.Wave) { m.claim.Offer(tx, try, wave) }

func (m *move) TakeOver(ctx context.Context, try fence.Try, wave fence.Wave) error {
	return errors.Join(m.step("take"), fence.TakeOverIdle(ctx, m.target.pool, wave.Buckets, try.Token))
}

func (m *move) Watermark(context.Context) (bool, error) { return m.redefined, m.step("watermark") }
func (m *move) Drain(context.Context) error             { return m.step("drain") }
func (m *move) CopyMissing(context.Context) error       { return m.step("copy") }
func (m *move) Confirm(context.Context) (bool, error)   { return !m.touched, m.step("confirm") }

func (m *move) Prove(ctx context.Context, _ []string, last func(*pipeline.Tx)) (cutover.Proof, error) {
	proof := m.proofs[0]
	if len(m.proofs) > 1 {
		m.proofs = m.proofs[1:]
	}
	return proof, pipeline.Transact(ctx, m.target.pool, m.claim.Importing(), func(tx *pipeline.Tx) error {
		last(tx)
		return m.step("prove")
	})
}

func (m *move) wanted([]string) bool { return m.step("wanted") == nil && !m.unwanted }

// prepare gives the move two buckets of its own, and brings their guards as far as the fence needs.
func (m *move) prepare(id int64) {
	t, ctx := m.t, m.t.Context()
	m.claim, m.buckets = fence.Claim{Move: id, Generation: 1}, []string{strconv.FormatInt(2*id, 10), strconv.FormatInt(2*id+1, 10)}
	for _, s := range []shard{m.source, m.target} {
		_, err := m.claim.Raise(ctx, s.pool, "peer")
		must(t, err)
	}
	m.source.Exec("INSERT INTO bucketshift.guard (bucket, state, owner, move_id) SELECT unnest($1::text[]), 'MIGRATING', 's0', $2", m.buckets, id)
	guards, err := fence.ReadMany(ctx, m.source.pool, m.buckets)
	must(t, err)
	must(t, m.claim.Import(ctx, m.target.pool, guards.Of(m.buckets), false))
	_, err = m.claim.RecordIntents(ctx, m.source.pool, m.buckets)
	must(t, err)
	m.fence, err = m.source.pool.Acquire(ctx)
	must(t, err)
	t.Cleanup(m.fence.Release)
}

// occupy leaves a writer's transaction open in a bucket.
func (m *move) occupy(bucket string) {
	_, err := m.source.Connect().Exec(m.t.Context(), fmt.Sprintf("BEGIN; SELECT bucketshift.enter('%s')", bucket))
	must(m.t, err)
}

var errBroken = errors.New("broken on purpose")

func failAt(step string) func(*move) {
	return func(m *move) { m.at[step] = func() error { return errBroken } }
}

func doAt(step string, action func(*move)) func(*move) {
	return func(m *move) { m.at[step] = func() error { action(m); return nil } }
}

const (
	proven = "watermark drain prove confirm"
	whole  = proven + " wanted take"
)

var tries = []struct {
	name    string
	arrange func(*move)
	kind    cutover.Kind
	steps   string
	moved   int // how many of its buckets, from the first
}{
	{"writers wait from the fence to the commit", func(m *move) {
		for _, step := range strings.Fields(proven + " wanted") {
			doAt(step, func(m *move) {
				if source, target := m.source.enter(m.buckets[0]), m.target.enter(m.buckets[0]); source != pg.LockNotAvailable || target != pg.StillImporting {
					m.t.Errorf("at %s a writer gets %q from the source and %q from the target", step, source, target)
				}
			})(m)
		}
	}, cutover.Moved, whole, 2},
	{"a busy bucket is left out of its wave", func(m *move) { m.occupy(m.buckets[1]) }, cutover.Moved, whole, 1},
	{"every bucket is busy", func(m *move) { m.occupy(m.buckets[0]); m.occupy(m.buckets[1]) }, cutover.Busy, "", 0},
	{"a lone bucket stays busy", func(m *move) { m.buckets, m.limit = m.buckets[:1], 20*time.Millisecond; m.occupy(m.buckets[0]) }, cutover.Busy, "", 0},
	{"a table has changed", func(m *move) { m.redefined = true }, cutover.Redefined, "watermark", 0},
	{"the copies differ", func(m *move) { m.proofs = []cutover.Proof{cutover.Unequal} }, cutover.Unproven, proven, 0},
	{"another writer has touched the copy", func(m *move) { m.touched = true }, cutover.Unproven, proven, 0},
	{"copying what is missing finishes the proof", func(m *move) { m.proofs = []cutover.Proof{cutover.Unfinished, cutover.Equal} },
		cutover.Moved, "watermark drain prove copy prove confirm wanted take", 2},
	{"that copying has a limit", func(m *move) { m.proofs = []cutover.Proof{cutover.Unfinished} },
		cutover.Unproven, "watermark drain prove copy prove copy prove copy prove confirm", 0},
	{"it is no longer wanted", func(m *move) { m.unwanted = true }, cutover.Withdrawn, proven + " wanted", 0},
	{"the watermark fails", failAt("watermark"), cutover.Failed, "watermark", 0},
	{"the drain fails", failAt("drain"), cutover.Failed, "watermark drain", 0},
	{"the proof fails", failAt("prove"), cutover.Failed, "watermark drain prove", 0},
	{"that copying fails", func(m *move) { m.proofs = []cutover.Proof{cutover.Unfinished}; failAt("copy")(m) }, cutover.Failed, "watermark drain prove copy", 0},
	{"the target's stream fails", failAt("confirm"), cutover.Failed, proven, 0},
	{"Ctrl-C before the commit point", doAt("confirm", func(m *move) { m.interrupt() }), cutover.Failed, proven, 0},
	{"Ctrl-C after the last look", doAt("wanted", func(m *move) { m.interrupt() }), cutover.Moved, whole, 2},
	{"the server ends the pause, and lets a writer in", func(m *move) {
		m.limit, m.proofs = 200*time.Millisecond, []cutover.Proof{cutover.Unfinished}
		doAt("drain", func(m *move) {
			m.source.Exec("SELECT bucketshift.enter($1)", m.buckets[0])
			time.Sleep(time.Millisecond)
		})(m)
	}, cutover.TooSlow, proven, 0},
	{"the COMMIT gets no answer", doAt("wanted", func(m *move) {
		m.source.Exec("SELECT pg_terminate_backend($1, 60000)", m.fence.Conn().PgConn().PID())
	}), cutover.Unknown, proven + " wanted", 0},
	{"the intent has been taken back", func(m *move) { must(m.t, m.claim.ClearIntents(m.t.Context(), m.source.pool, m.buckets[:1])) }, cutover.Failed, "", 0},
	{"the intent cannot be taken back under the fence", doAt("drain", func(m *move) {
		if err := m.source.Try(fmt.Sprintf("SET lock_timeout = 1; SELECT bucketshift.clear_marks(%d, '{}')", m.claim.Move)); pg.Code(err) != pg.LockNotAvailable {
			m.t.Errorf("clearing the intents gives: %v", err)
		}
	}), cutover.Moved, whole, 2},
}

func TestEveryWayOutOfThePauseLeavesOneOwner(t *testing.T) {
	source, target := newShard(t, "s0"), newShard(t, "s1")
	for i, want := range tries {
		t.Run(want.name, func(t *testing.T) {
			m, outcome := try(t, source, target, int64(i+1), want.arrange)
			if steps := strings.Join(m.steps, " "); outcome.Kind != want.kind || steps != want.steps || len(outcome.Wave) != want.moved {
				t.Fatalf("got %+v after %q, want kind %d after %q", outcome, steps, want.kind, want.steps)
			}
			if failed := want.kind == cutover.Failed || want.kind == cutover.Unknown; (outcome.Cause != nil) != failed || (outcome.Pause > 0) != (want.moved > 0) {
				t.Errorf("the cause is %v, and the pause %s", outcome.Cause, outcome.Pause)
			}
			for n, bucket := range m.buckets {
				wanted := [2]string{"", pg.StillImporting}
				if n < want.moved {
					wanted = [2]string{pg.Moved, ""}
				}
				if got := [2]string{source.enter(bucket), target.enter(bucket)}; got != wanted {
					t.Errorf("source and target answer %q for bucket %s, want %q", got, bucket, wanted)
				}
			}
		})
	}
}

func TestAFailedTakeOverIsReportedAndLeftToAnyClient(t *testing.T) {
	source, target := newShard(t, "s0"), newShard(t, "s1")
	m, outcome := try(t, source, target, 1, doAt("wanted", func(m *move) { m.target.Exec("ALTER TABLE bucketshift.offer RENAME TO away") }))
	if outcome.Kind != cutover.Moved || outcome.Pause != 0 || pg.Code(outcome.Cause) != pg.UndefinedTable {
		t.Fatalf("got %+v", outcome)
	}
	target.Exec("ALTER TABLE bucketshift.away RENAME TO offer")
	target.Exec("SELECT bucketshift.take_over($1, $2)", m.buckets[0], source.Value("SELECT token FROM bucketshift.guard WHERE bucket = $1", m.buckets[0]))
	if got := target.enter(m.buckets[0]); got != "" {
		t.Errorf("the target answers %q", got)
	}
}

func try(t *testing.T, source, target shard, id int64, arrange func(*move)) (*move, cutover.Outcome) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	m := &move{t: t, source: source, target: target, interrupt: interrupt, limit: time.Minute, proofs: []cutover.Proof{cutover.Equal}, at: map[string]func() error{}}
	m.prepare(id)
	arrange(m)
	return m, cutover.Cutover{Guards: m, Copy: m, Limit: m.limit, Wanted: m.wanted}.Try(ctx, fence.NewTry(1, m.buckets))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
