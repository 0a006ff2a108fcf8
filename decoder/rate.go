package decoder

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/tenancy"
)

// A look reads about this many changes at most. On a busier server it covers less time.
const maxLookChanges = 200_000

// Rate is how often the rows with one value of the bucket column have changed.
type Rate struct {
	PerSecond float64
	Last      int // the place of the latest change among all that were seen
}

// Rates watches the stream for a while, and returns the rate of each value. A change that does
// not show its bucket is not counted. The layout must have no problems, or publishing it could fail writers.
//
// The slot is temporary. The publication retains nothing; if the process is killed, the server drops it, or else the next look does.
func Rates(ctx context.Context, server config.Server, db *pgxpool.Pool, cluster string, layout *schema.Layout, window time.Duration) (_ map[string]Rate, err error) {
	tables := slices.DeleteFunc(slices.Clone(layout.Moving), func(t *schema.Table) bool { return t.Follows != nil })
	if len(tables) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, window+time.Minute)
	defer cancel()
	conn, err := pg.Connect(ctx, server, pg.Use{})
	if err != nil {
		return nil, err
	}
	awaitDropper := func() {}
	defer func() {
		pg.Close(conn)
		awaitDropper()
	}()
	slot := LookSlot(cluster)
	name := string(slot)
	if _, err := conn.Exec(ctx, `SELECT pg_advisory_lock(hashtextextended($1, 0))`, name); err != nil {
		return nil, fmt.Errorf("waiting for another measurement of writes to end: %w", err)
	}
	awaitDropper = slot.startDropper(ctx, server)
	defer func() {
		if err != nil {
			slot.dropPublicationApart(ctx, server)
		}
	}()
	if err := slot.DropPublication(ctx, conn); err != nil {
		return nil, err
	}
	if _, err := slot.Publish(ctx, db, Publication{}, "", Source.Leaves(tables, nil), func(string) {}); err != nil {
		return nil, err
	}
	var began, ended time.Time
	var until string
	// The lock and the publication belong to one database. Slot names belong to the server, which other shards may share.
	temporary := fmt.Sprint(name, "_", conn.PgConn().PID())
	err = conn.QueryRow(ctx, `SELECT clock_timestamp() FROM pg_create_logical_replication_slot($1, 'pgoutput', true)`, temporary).Scan(&began)
	if err == nil {
		err = retry.Sleep(ctx, window)
	}
	if err == nil {
		err = conn.QueryRow(ctx, `SELECT clock_timestamp(), pg_current_wal_flush_lsn()::text`).Scan(&ended, &until)
	}
	if err == nil {
		err = slot.DropPublication(ctx, conn) // the slot reads the catalog as it was at each change
	}
	if err != nil {
		return nil, err
	}
	t := tally{layout: layout, column: map[uint32]int{}, counts: map[string]Rate{}}
	var data []byte
	rows, _ := conn.Query(ctx, `
		SELECT data FROM pg_logical_slot_peek_binary_changes($1, $2::text::pg_lsn, $3, 'proto_version', '1', 'publication_names', $4)`,
		temporary, until, maxLookChanges, name)
	tag, err := pgx.ForEachRow(rows, []any{&data}, func() error { return t.take(data) })
	if err != nil {
		return nil, err
	}
	if tag.RowsAffected() >= maxLookChanges {
		ended = t.committed
	}
	for value, count := range t.counts {
		t.counts[value] = Rate{count.PerSecond / max(ended.Sub(began), time.Millisecond).Seconds(), count.Last}
	}
	_, err = conn.Exec(ctx, `SELECT pg_drop_replication_slot($1)`, temporary)
	return t.counts, err
}

// LookSlot names the publication of Rates, and begins the name of its slot.
func LookSlot(cluster string) Slot { return Slot(SlotPrefix(cluster) + "look") }

// startDropper has the server tidy up if this process is killed: a backend does not notice that its client has gone until it answers.
// A look does not depend on it. Call await once the look's lock is free.
func (s Slot) startDropper(ctx context.Context, server config.Server) (await func()) {
	conn, err := pg.Connect(ctx, server, pg.Use{KeepReserve: true})
	if err != nil {
		return func() {}
	}
	_, _ = conn.Exec(ctx, "SET client_connection_check_interval = 0; SET lock_timeout = 0")
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	answer := conn.PgConn().Exec(ctx, s.dropSQL(fmt.Sprintf("PERFORM pg_advisory_lock(hashtextextended('%s', 0)); SET lock_timeout = '10s';", s)))
	return func() {
		defer time.AfterFunc(emptyingPatience, cancel).Stop() // another look may have taken the lock first
		_ = answer.Close()
		cancel()
		pg.Close(conn)
	}
}

// dropPublicationApart tidies up after a failure, which may have ended the context and its connection.
func (s Slot) dropPublicationApart(ctx context.Context, server config.Server) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if conn, err := pg.Connect(ctx, server, pg.Use{}); err == nil {
		_ = s.DropPublication(ctx, conn) // the first failure is the one to report
		pg.Close(conn)
	}
}

type tally struct {
	layout    *schema.Layout
	column    map[uint32]int // where each relation has its bucket
	counts    map[string]Rate
	seen      int
	committed time.Time
	row       rowMessage
}

func (t *tally) take(data []byte) error {
	if isRow(data[0]) {
		if err := t.row.parse(data); err != nil {
			return fmt.Errorf("parsing the stream: %w", err)
		}
		t.count()
		return nil
	}
	message, err := pglogrepl.Parse(data)
	if err != nil {
		return fmt.Errorf("parsing the stream: %w", err)
	}
	switch m := message.(type) {
	case *pglogrepl.CommitMessage:
		t.committed = m.CommitTime
	case *pglogrepl.RelationMessage:
		for _, table := range t.layout.Moving {
			if table.Follows == nil && slices.ContainsFunc(table.Leaves(), func(leaf *schema.Table) bool { return leaf.OID == m.RelationID }) {
				t.column[m.RelationID] = slices.IndexFunc(m.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return c.Name == table.Bucket.Name })
			}
		}
	}
	return nil
}

func (t *tally) count() {
	row := t.row.after
	if row == nil {
		row = t.row.before
	}
	if i, known := t.column[t.row.oid]; known && i >= 0 && i < len(row) && row[i].kind == pglogrepl.TupleDataTypeText {
		value := tenancy.Canon(t.layout.Kind, string(row[i].data))
		t.seen++
		t.counts[value] = Rate{t.counts[value].PerSecond + 1, t.seen}
	}
}
