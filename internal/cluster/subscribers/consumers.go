package subscribers

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/pg/platform"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/seq"
)

const (
	// LeastOrigins is how many replication origins a move with one worker needs on its target, and a cleanup on its shard.
	LeastOrigins = 3
	// A subscription connects again after wal_retrieve_retry_interval, which is 5 s by default.
	reconnectTimeout = 6 * time.Second
)

// onStandby stands for the plugin where the slot is a standby's physical one.
const onStandby = "logical slots on its standby"

// OriginHandling is what a consumer does with changes that carry a replication origin.
type OriginHandling string

// The ways to handle them.
const (
	Skips  OriginHandling = "skips"
	Takes  OriginHandling = "takes"
	Absent OriginHandling = "absent" // it is not connected
	Hidden OriginHandling = "hidden" // the role cannot see what it has asked for
)

// Consumer is the reader of a logical slot that is not bucketshift's.
type Consumer struct {
	Slot, Plugin   string
	OriginHandling OriginHandling
	Option         string      // that makes it skip; "" if its plugin is not known to have one on this server
	Sees           config.Sees `db:"-"` // "" if the configuration does not say
}

// Downstream is who reads a database's changes, and whether bucketshift can give its own an origin.
type Downstream struct {
	Consumers     []Consumer
	originRefusal *refusal.Refusal // why writes that need an origin can have none
	role          string           // quoted
}

// UsesOrigin reports whether bucketshift's writes carry an origin. They do unless every consumer is to see everything.
func (d Downstream) UsesOrigin() bool { return d.needsOrigin() && d.originRefusal == nil }

func (d Downstream) needsOrigin() bool {
	return slices.ContainsFunc(d.Consumers, func(c Consumer) bool { return c.Sees == config.Application || c.Sees == config.Marked })
}

// Mirrored reports whether some consumer is to see the rows that bucketshift copies and deletes.
func (d Downstream) Mirrored() bool { return d.Slots(config.Everything) != nil }

// Slots lists the slots whose setting sees has one of these values.
func (d Downstream) Slots(sees ...config.Sees) (slots []string) {
	for _, c := range d.Consumers {
		if slices.Contains(sees, c.Sees) {
			slots = append(slots, c.Slot)
		}
	}
	return slots
}

// ConsumersSQL lists the Consumers of a database.
//
// A WAL sender shows the command that started it, unless that was too long. A slot for a table's first copy is its subscription's.
// That of a REPACK is the server's own. A standby that has logical slots shows it by the catalog_xmin of its physical one.
// The primary cannot tell those from the failover slots that the standby keeps in step, so they count too.
const ConsumersSQL = `
	SELECT slot_name::text, plugin::text,
	       CASE WHEN query ~* '[(,] *("?origin"? +''none''|"only-local"( +''(1|on|t|true|y|yes)'')? *[,)])' THEN 'skips'
	            WHEN query ~* '^START_REPLICATION .*(\)|/[[:xdigit:]]+) *;?$' THEN 'takes'
	            WHEN active THEN 'hidden' ELSE 'absent' END,
	       CASE WHEN plugin = 'pgoutput' AND current_setting('server_version_num')::int >= 160000 THEN 'origin = none'
	            WHEN plugin = 'test_decoding' THEN 'only-local' ELSE '' END
	  FROM pg_replication_slots LEFT JOIN pg_stat_activity ON pid = active_pid
	 WHERE database = current_database() AND slot_name !~ '^(bucketshift_|pg_\d+_sync_|pg_repack_\d+$)'
	UNION ALL
	SELECT slot_name::text, '` + onStandby + `', 'hidden', '' FROM pg_replication_slots
	 WHERE slot_type = 'physical' AND catalog_xmin IS NOT NULL AND current_setting('server_version_num')::int >= 160000
	 ORDER BY 1`

// ReadDownstream costs one round trip where there is no consumer.
func ReadDownstream(ctx context.Context, q pg.Querier, cfg *config.Config) (d Downstream, err error) {
	d.Consumers, err = pg.Rows[Consumer](ctx, q, ConsumersSQL)
	if err != nil || len(d.Consumers) == 0 {
		return d, err
	}
	declared := cfg.CurrentSlots()
	for i, c := range d.Consumers {
		d.Consumers[i].Sees = declared[c.Slot]
	}
	if !d.needsOrigin() {
		return d, nil
	}
	if err := q.QueryRow(ctx, `SELECT quote_ident(current_user)`).Scan(&d.role); err != nil {
		return d, err
	}
	d.originRefusal, err = originRefusal(ctx, q, d.role)
	return d, err
}

// AwaitDownstream is ReadDownstream, with a few seconds for a reader that must be checked to connect again.
func AwaitDownstream(ctx context.Context, q pg.Querier, cfg *config.Config) (d Downstream, err error) {
	const interval = 200 * time.Millisecond
	_, err = retry.Poll(ctx, time.Now().Add(reconnectTimeout), interval, interval, func() (_ bool, err error) {
		d, err = ReadDownstream(ctx, q, cfg)
		return !slices.ContainsFunc(d.Consumers, func(c Consumer) bool { return d.mustBeSeen(c) && c.OriginHandling == Absent }), err
	})
	return d, err
}

// CheckRoom adds an obstacle if the server has too few free replication origins. It is for a caller that holds none yet.
func (d *Downstream) CheckRoom(ctx context.Context, db *pgxpool.Pool) error {
	if !d.UsesOrigin() {
		return nil
	}
	room, err := pg.ReadOrigins(ctx, db)
	if err != nil || room.Free() >= LeastOrigins {
		return err
	}
	d.originRefusal = refusal.New(refusal.Refused, "%d replication origins are free, and a move or a cleanup needs %d", max(0, room.Free()), LeastOrigins).
		Then("%s", platform.Remedy(ctx, db, room.Setting, room.Limit+10))
	return nil
}

func originRefusal(ctx context.Context, q pg.Querier, role string) (*refusal.Refusal, error) {
	may, err := pg.MayUseOrigins(ctx, q)
	if err != nil {
		return nil, err
	}
	if !may {
		return refusal.New(refusal.Refused, "the role may not use replication origins").Then("GRANT EXECUTE ON FUNCTION %s TO %s;", pg.OriginFunctions, role), nil
	}
	// The same transactions write bucketshift's own tables. A subscriber that skipped only some changes to those would halt at a duplicate key.
	publications, err := Publications(ctx, q)
	if err != nil || len(publications) == 0 {
		return nil, err
	}
	narrow := seq.Map(publications, func(p Publication) string { return p.Narrow })
	return refusal.New(refusal.Refused, "publication %s includes the bucketshift schema", publications[0].Name).Then("%s", strings.Join(narrow, "\n")), nil
}

// AskLagging queues a query for those of the slots whose readers have not reached a position.
func AskLagging(f *pipeline.Pipeline, slots []string, position pg.LSN, each func(slot string)) {
	f.Add(`
		SELECT slot_name FROM pg_replication_slots LEFT JOIN pg_stat_replication ON pid = active_pid
		 WHERE slot_name = ANY ($1::text[]) AND greatest(confirmed_flush_lsn, write_lsn) < $2::pg_lsn ORDER BY 1`,
		pipeline.Texts(slots), pipeline.Text(position.String())).Each(func(row pipeline.Row) { each(string(row[0])) })
}
