package pg

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
)

// An origin serves one session at a time, so each connection has its own, named after its pid. It lasts as long as the connection.
const (
	ownOrigin = `'bucketshift_' || pg_backend_pid()`
	// abandoned is true of the origins in pg_replication_origin whose connections were cut off.
	abandoned = `roname ~ '^bucketshift_\d+$' AND roname NOT IN (SELECT 'bucketshift_' || pid FROM pg_stat_activity)`

	sweepOrigins = `
		DO $$ DECLARE origin text; BEGIN
		  PERFORM set_config('synchronous_commit', 'local', true);
		  FOR origin IN SELECT roname FROM pg_replication_origin WHERE ` + abandoned + ` LOOP
		    BEGIN
		      PERFORM pg_replication_origin_drop(origin);
		    EXCEPTION WHEN undefined_object OR object_in_use OR insufficient_privilege OR internal_error THEN -- left to another session
		    END;
		  END LOOP;
		END $$`

	// One transaction, so an origin that cannot be set up is not left behind.
	takeOrigin = `
		SET LOCAL synchronous_commit = local;
		SELECT pg_replication_origin_create(` + ownOrigin + `) WHERE NOT EXISTS (SELECT FROM pg_replication_origin WHERE roname = ` + ownOrigin + `);
		SELECT pg_replication_origin_session_setup(` + ownOrigin + `)`

	dropOrigin = `
		SET LOCAL synchronous_commit = local;
		SELECT pg_replication_origin_session_reset();
		SELECT pg_replication_origin_drop(` + ownOrigin + `)`

	// Without it, a consumer is told that each of the session's commits was at the time of its first.
	dateCommit = `SELECT pg_replication_origin_xact_setup('0/0', clock_timestamp())`
)

const hasOrigin = "origin"

// OriginFunctions are what a role must be able to run for Use.Origin. Each name is unique, so a GRANT needs no arguments,
// which differ between versions.
const OriginFunctions = "pg_replication_origin_create, pg_replication_origin_drop, pg_replication_origin_session_setup, " +
	"pg_replication_origin_session_reset, pg_replication_origin_xact_setup"

// MayUseOrigins tries OriginFunctions. The server checks the right to each call before it finds that no row is wanted.
func MayUseOrigins(ctx context.Context, q Querier) (bool, error) {
	_, err := q.Exec(ctx, Try(`
		PERFORM pg_replication_origin_create(''), pg_replication_origin_drop(''), pg_replication_origin_session_setup(''),
		        pg_replication_origin_session_reset(), pg_replication_origin_xact_setup('0/0', now()) LIMIT 0`, "RAISE"))
	if Code(err) == InsufficientPrivilege {
		return false, nil
	}
	return err == nil, err
}

// SweepOrigins drops the origins that lost connections have left, if the role may.
func SweepOrigins(ctx context.Context, q Querier) error {
	_, err := q.Exec(ctx, sweepOrigins)
	return err
}

func setUpOrigin(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := SweepOrigins(ctx, conn); err != nil {
		return err
	}
	if _, err := conn.Exec(ctx, takeOrigin); err != nil {
		return fmt.Errorf("taking a replication origin: %w", err)
	}
	conn.PgConn().CustomData()[hasOrigin] = true
	pipeline.BeforeEachCommit(conn.PgConn(), dateCommit)
	return nil
}

func giveUpOrigin(conn *pgx.Conn) {
	if conn.IsClosed() || conn.PgConn().CustomData()[hasOrigin] == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = conn.Exec(ctx, dropOrigin) // or else the next sweep does
}

// Origins is a server's limit on replication origins, and their use.
type Origins struct {
	Setting     string // that limits them
	Limit, Used int
}

// A standby tracks each origin too, and shuts down if it has no room. It may have been left at this default.
const defaultOrigins = 10

// Free is how many more the server takes.
func (o Origins) Free() int { return o.Limit - o.Used }

// Spare is how many more may be taken for speed alone.
func (o Origins) Spare() int { return min(o.Limit, defaultOrigins) - o.Used }

// ReadOrigins counts a server's replication origins.
func ReadOrigins(ctx context.Context, db *pgxpool.Pool) (room Origins, err error) {
	var f pipeline.Pipeline
	AskOrigins(&f, &room)
	err = f.To(ctx, db)
	return room, err
}

// AskOrigins queues the count.
func AskOrigins(f *pipeline.Pipeline, o *Origins) {
	f.Add(`
		SELECT name, current_setting(name), (SELECT count(*) FROM pg_replication_origin WHERE NOT (` + abandoned + `))
		  FROM (SELECT CASE WHEN current_setting('server_version_num')::int < 180000 THEN 'max_replication_slots' ELSE 'max_active_replication_origins' END) s(name)`).
		Each(func(row pipeline.Row) { *o = Origins{string(row[0]), int(row.Int(1)), int(row.Int(2))} })
}
