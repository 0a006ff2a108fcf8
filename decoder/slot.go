// Package decoder turns a pgoutput replication slot into batches of the changes that may concern a scope.
// It is a part of the program, not an API.
package decoder

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/platform"
	"github.com/bucketshift/bucketshift/internal/retry"
)

// Slot names a replication slot, and its publication too. Names are pasted into replication commands, so no user's text is in them.
type Slot string

const watchSuffix = "_watch"

// SlotPrefix begins the name of every slot of a cluster. The move's id follows it.
func SlotPrefix(cluster string) string { return "bucketshift_" + cluster + "_" }

// SlotOf names a move's slot on its source.
func SlotOf(cluster string, move int64) Slot { return Slot(fmt.Sprint(SlotPrefix(cluster), move)) }

// Watch names the same move's slot on its target. The two shards may share a server, and so its names.
func (s Slot) Watch() Slot { return s + watchSuffix }

// Move returns the move of a cluster that either of its slots belongs to, or 0.
func (s Slot) Move(cluster string) int64 {
	name := strings.TrimSuffix(string(s), watchSuffix)
	id, err := strconv.ParseInt(strings.TrimPrefix(name, SlotPrefix(cluster)), 10, 64)
	if err != nil || string(SlotOf(cluster, id)) != name {
		return 0
	}
	return id
}

// Create makes the slot and returns where it begins. It waits for every open transaction that has written.
// The statement opening comes first, in a transaction of its own.
func (s Slot) Create(ctx context.Context, conn *pgx.Conn, opening string) (pg.LSN, error) {
	results, err := conn.PgConn().Exec(ctx, opening+nextTransaction+fmt.Sprintf(`
		SET LOCAL lock_timeout = 0;
		SELECT lsn FROM pg_create_logical_replication_slot(%s, 'pgoutput')`, pg.Literal(string(s)))).ReadAll()
	if cause, ok := errors.AsType[*pgconn.PgError](err); ok && cause.Code == pg.InsufficientPrivilege && cause.Routine == "StartupDecodingContext" {
		return 0, platform.PluginRefused(pg.Ident(conn.Config().User)) // the only privilege that this routine checks
	}
	if err != nil {
		return 0, err
	}
	var start pg.LSN
	err = start.Scan(results[len(results)-1].Rows[0][0])
	return start, err
}

const dropPatience = 8 * time.Second

var errInUse = fmt.Errorf("it is still in use: %w", context.DeadlineExceeded)

// Drop removes the slot and the publication, if they exist.
func (s Slot) Drop(ctx context.Context, q pg.Querier) error {
	if err := s.Release(ctx, q); err != nil {
		return err
	}
	return s.DropPublication(ctx, q)
}

// Release removes only the slot, and so the WAL that it retains. It ends a reader that still holds it.
func (s Slot) Release(ctx context.Context, q pg.Querier) error {
	err := retry.While(ctx, dropPatience, func(err error) bool { return errors.Is(err, errInUse) }, func() error {
		var gone bool
		err := q.QueryRow(ctx, `
			SELECT coalesce(bool_and(CASE WHEN active THEN pg_terminate_backend(active_pid) IS NULL
			                              ELSE pg_drop_replication_slot(slot_name) IS NOT NULL END), true)
			  FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()`, string(s)).Scan(&gone)
		if err == nil && !gone || pg.Code(err) == pg.ObjectInUse || pg.Code(err) == pg.UndefinedObject {
			return errInUse
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("dropping slot %s: %w", s, err)
	}
	return nil
}

// SlotState is what a server knows of a slot.
type SlotState struct {
	Exists    bool
	Usable    bool
	Confirmed pg.LSN
	Retained  int64  // bytes of WAL; an invalidated slot retains none, wherever it stands
	Flushed   pg.LSN // the server's own position, which is as far as the slot can send
}

// State reads the slot.
func (s Slot) State(ctx context.Context, q pg.Querier) (SlotState, error) {
	state := SlotState{Exists: true}
	err := q.QueryRow(ctx, `
		SELECT coalesce(wal_status <> 'lost' AND plugin = 'pgoutput' AND confirmed_flush_lsn IS NOT NULL, false), coalesce(confirmed_flush_lsn, '0/0'),
		       coalesce(CASE WHEN wal_status <> 'lost' THEN pg_current_wal_insert_lsn() - restart_lsn END, 0)::bigint, pg_current_wal_flush_lsn()
		  FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()`, string(s)).
		Scan(&state.Usable, &state.Confirmed, &state.Retained, &state.Flushed)
	if errors.Is(err, pgx.ErrNoRows) {
		return SlotState{}, nil
	}
	return state, err
}

// Reaches reports whether the slot can send everything after lsn. It is never acknowledged past the checkpoint, so one
// that stands later was made again or advanced. A server that has not come as far as the checkpoint was rewound.
func (s SlotState) Reaches(lsn pg.LSN) bool {
	return s.Usable && s.Confirmed <= lsn && lsn <= s.Flushed
}
