package decoder

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy"
)

const (
	// PublishPatience is how long a table may be kept from being published.
	PublishPatience = 15 * time.Minute
	// Each statement locks this many tables at most, and waits 100 ms for one. A longer wait
	// would cancel an autovacuum, or end a CREATE INDEX CONCURRENTLY with a deadlock.
	leavesAtOnce = 50
)

// Leaf is a table that stores rows, as it is to be published.
//
// A partitioned table is never published: a later partition would be too, and if that had no replica identity, every
// tenant's UPDATE of it would fail. So a new partition stays out until a driver has looked at it.
type Leaf struct {
	OID    uint32
	Name   schema.Name
	Filter string // "" for all rows
	Full   bool   // its replica identity is
}

// Side picks a table's leaves on one of the two shards.
type Side func(t *schema.Table) []*schema.Table

// The sides.
var (
	Source Side = (*schema.Table).Leaves
	Target Side = func(t *schema.Table) []*schema.Table { return t.OnTarget.Leaves() }
)

// Leaves lists what to publish of tables that have no problems. rows may be nil, for every bucket's.
func (side Side) Leaves(tables []*schema.Table, rows *tenancy.Set) (leaves []Leaf) {
	for _, t := range tables {
		filter := ""
		if rows != nil && t.Filterable() {
			filter = rows.Column(t, "")
		}
		for _, leaf := range side(t) {
			if !leaf.LacksIdentity { // publishing it would make its UPDATEs fail
				leaves = append(leaves, Leaf{leaf.OID, leaf.Name, filter, leaf.HasFullIdentity()})
			}
		}
	}
	return leaves
}

// Follow lists what to read of tables, each from the position that since gives.
func (side Side) Follow(tables []*schema.Table, since func(*schema.Table) pg.LSN) map[uint32]Followed {
	leaves := map[uint32]Followed{}
	for _, t := range tables {
		for _, leaf := range side(t) {
			leaves[leaf.OID] = Followed{t, since(t)}
		}
	}
	return leaves
}

// Always is for Follow: every change counts.
func Always(*schema.Table) pg.LSN { return 0 }

// Publication is a publication as it stands.
type Publication struct {
	// Identity changes when a slot that has read the publication cannot go on: when that is altered
	// or made again, and on some servers when it gets other tables. It is "" if there is none.
	Identity string
	Members  map[uint32]Member // by the leaf's OID

	xmin    string
	version int64 // the server's
}

// Member is a published leaf. One that is taken out and put back, and so has a gap, gets another Entry.
type Member struct {
	Entry    uint32
	Filtered bool
	Name     schema.Name
}

// Publication reads the slot's publication.
func (s Slot) Publication(ctx context.Context, db *pgxpool.Pool) (Publication, error) {
	p := Publication{Members: map[uint32]Member{}}
	var f pipeline.Pipeline
	f.Add(`SELECT current_setting('server_version_num')`).Each(func(row pipeline.Row) { p.version = row.Int(0) })
	f.Add(`
		SELECT p.xmin, r.prrelid, r.oid, r.prqual IS NOT NULL, n.nspname, c.relname
		  FROM pg_publication p LEFT JOIN (pg_publication_rel r JOIN pg_class c ON c.oid = r.prrelid JOIN pg_namespace n ON n.oid = c.relnamespace)
		    ON r.prpubid = p.oid WHERE p.pubname = $1::text`, pipeline.Text(string(s))).Each(func(row pipeline.Row) {
		p.xmin = string(row[0])
		if row[1] != nil {
			p.Members[uint32(row.Int(1))] = Member{uint32(row.Int(2)), row.Bool(3), schema.Name{Schema: string(row[4]), Object: string(row[5])}}
		}
	})
	err := f.To(ctx, db)
	p.Identity = p.xmin
	if p.xmin != "" && missesAddedTables(p.version) {
		p.Identity = p.Fingerprint()
	}
	return p, err
}

// missesAddedTables is true before the minor releases of May 2025. There, a transaction that is open while a
// table is added can leave the decoder believing that it is not published, for later transactions too.
func missesAddedTables(version int64) bool {
	return version%10000 < map[int64]int64{15: 13, 16: 9, 17: 5}[version/10000]
}

// AskPublished queues the question for a text that changes whenever the publication does.
func (s Slot) AskPublished(f *pipeline.Pipeline, fingerprint *string) {
	f.Add(`
		SELECT concat(min(p.xmin::text), ':', count(r.oid), ':', sum(r.oid::bigint))
		  FROM pg_publication p LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid WHERE p.pubname = $1::text`, pipeline.Text(string(s))).
		Each(func(row pipeline.Row) { *fingerprint = string(row[0]) })
}

// Entry is a leaf's Entry, or 0 if it is not published.
func (p Publication) Entry(oid uint32) uint32 { return p.Members[oid].Entry }

// Fingerprint is what AskPublished answers while the publication stays as it is.
func (p Publication) Fingerprint() string {
	if len(p.Members) == 0 {
		return p.xmin + ":0:"
	}
	var sum int64
	for _, member := range p.Members {
		sum += int64(member.Entry)
	}
	return fmt.Sprintf("%s:%d:%d", p.xmin, len(p.Members), sum)
}

// Publish makes the publication hold just these leaves. It must come before the slot, which reads the catalog as it was at each change.
// Each transaction begins with the statement opening. waiting learns of a table that is locked, and then with "" that it no longer is.
// known is the publication as it was last read, or the zero value.
func (s Slot) Publish(ctx context.Context, db *pgxpool.Pool, known Publication, opening string, leaves []Leaf, waiting func(reason string)) (now Publication, err error) {
	if now = known; known.version == 0 || known.Identity != "" { // DDL may have changed one that exists
		if now, err = s.Publication(ctx, db); err != nil {
			return now, err
		}
	}
	steps := s.steps(now, leaves)
	if len(steps) == 0 {
		return now, nil
	}
	// Few tables are ever locked, so all the transactions first go in one message.
	_, err = db.Exec(ctx, pg.List(steps, nextTransaction, func(_ int, next step) string { return opening + next.statement }))
	if pg.Code(err) == pg.LockNotAvailable {
		defer waiting("")
		now, err = s.Publication(ctx, db)
		for _, next := range s.steps(now, leaves) {
			if err == nil {
				err = runPatiently(ctx, db, opening+next.statement, next.locked, waiting)
			}
		}
	}
	if err != nil {
		return now, err
	}
	return s.Publication(ctx, db)
}

// Statements that are sent as one text are one transaction, but for this between them. A lone COMMIT would put a warning into the server's log.
const nextTransaction = "; BEGIN; COMMIT; "

// step is one transaction of Publish, with the leaves that it locks.
type step struct {
	statement string
	locked    []Leaf
}

// steps lists the transactions that give a publication just these leaves.
func (s Slot) steps(now Publication, leaves []Leaf) (steps []step) {
	var stale, missing []Leaf
	kept := map[uint32]bool{}
	for _, leaf := range leaves {
		member, has := now.Members[leaf.OID]
		if kept[leaf.OID] = has && member.Filtered == (leaf.Filter != ""); !kept[leaf.OID] {
			missing = append(missing, leaf)
		}
	}
	for oid, member := range now.Members {
		if !kept[oid] {
			stale = append(stale, Leaf{OID: oid, Name: member.Name})
		}
	}
	if now.Identity == "" {
		statement := "CREATE PUBLICATION " + string(s)
		if now.version >= 180000 {
			// Otherwise every UPDATE fails on a table with FULL identity and a generated column.
			statement += " WITH (publish_generated_columns = stored)"
		}
		steps = append(steps, step{statement: statement})
	}
	alter := func(verb string, leaves []Leaf) {
		for some := range slices.Chunk(leaves, leavesAtOnce) {
			statement := s.alterSQL(verb, some)
			if slices.ContainsFunc(some, func(l Leaf) bool { return l.Full }) { // see sql/unpublish.sql
				statement += "; SELECT bucketshift.watch_ddl(" + pg.Literal(string(s)) + ")"
			}
			steps = append(steps, step{statement, some})
		}
	}
	alter("DROP", stale)
	alter("ADD", missing)
	return steps
}

// alterSQL adds leaves to the publication, or drops them from it.
func (s Slot) alterSQL(verb string, leaves []Leaf) string {
	return fmt.Sprintf("SET LOCAL lock_timeout = '100ms'; ALTER PUBLICATION %s %s TABLE %s", s, verb, pg.List(leaves, ", ", func(_ int, l Leaf) string {
		if l.Filter == "" {
			return "ONLY " + l.Name.SQL()
		}
		return "ONLY " + l.Name.SQL() + " WHERE (" + l.Filter + ")"
	}))
}

func runPatiently(ctx context.Context, db *pgxpool.Pool, statement string, leaves []Leaf, waiting func(string)) error {
	obstacle := "a lock on a table"
	locked := func(err error) bool { return pg.Code(err) == pg.LockNotAvailable }
	err := retry.While(ctx, PublishPatience, locked, func() error {
		_, err := db.Exec(ctx, statement)
		if !locked(err) {
			return err
		}
		found, lookErr := lockedLeaf(ctx, db, leaves)
		if found != "" {
			obstacle = found
		}
		waiting(obstacle)
		return errors.Join(lookErr, err)
	})
	if locked(err) {
		return refusal.New(refusal.Refused, "publishing the tables has waited %s for %s", PublishPatience, obstacle).
			Then("let that VACUUM, CREATE INDEX or other DDL end")
	}
	return err
}

func lockedLeaf(ctx context.Context, db *pgxpool.Pool, leaves []Leaf) (string, error) {
	oids := seq.Map(leaves, func(leaf Leaf) uint32 { return leaf.OID })
	holders, err := pg.Maintaining(oids).Holders(ctx, db)
	if err != nil || len(holders) == 0 {
		return "", err
	}
	leaf := leaves[slices.Index(oids, holders[0].Table)]
	return fmt.Sprintf("a lock on %s, held by %s", leaf.Name, holders[:1]), nil
}

// emptyingPatience bounds all that DropPublication does for the writers' sake.
const emptyingPatience = time.Second

// dropPublicationSQL first takes the tables out, and lets the writers that are inside end. A session's first UPDATE of a table lists
// its publications and then reads each, and fails if one has gone in between. A locked table or a long transaction is not waited for.
// It commits as it goes, so it must be sent alone.
const dropPublicationSQL = `
	DO $drop$ DECLARE members oid[]; writers text[]; deadline timestamptz; pause float8 := 0.002; BEGIN
	  {first}
	  deadline := clock_timestamp() + '{patience} ms';
	  members := ARRAY(SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = '{name}');
	  FOR n IN 1..cardinality(members) BY {at once} LOOP
	    EXIT WHEN clock_timestamp() > deadline;
	    SET LOCAL lock_timeout = '100ms';
	    SET LOCAL synchronous_commit = off; -- the last commit waits for them all
	    BEGIN
	      EXECUTE 'ALTER PUBLICATION {name} DROP TABLE ' ||
	        (SELECT string_agg('ONLY ' || member::regclass::text, ', ') FROM unnest(members[n : n + {at once} - 1]) member);
	    EXCEPTION WHEN OTHERS THEN -- the drop takes them out
	    END;
	    COMMIT;
	  END LOOP;
	  WHILE members <> '{}' AND clock_timestamp() < deadline LOOP
	    writers := ARRAY(
	      SELECT DISTINCT virtualtransaction FROM pg_locks
	       WHERE granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
	         AND relation = ANY (members) AND {writing} AND (writers IS NULL OR virtualtransaction = ANY (writers)));
	    EXIT WHEN writers = '{}';
	    PERFORM pg_sleep(pause);
	    pause := least(2 * pause, 0.1);
	  END LOOP;
	  DROP EVENT TRIGGER IF EXISTS {name};
	  DROP PUBLICATION IF EXISTS {name};
	END $drop$`

// dropSQL runs some statements of PL/pgSQL, and then drops the publication.
func (s Slot) dropSQL(first string) string {
	return strings.NewReplacer("{first}", first, "{name}", string(s), "{writing}", string(pg.Writes),
		"{at once}", fmt.Sprint(leavesAtOnce), "{patience}", fmt.Sprint(emptyingPatience.Milliseconds())).Replace(dropPublicationSQL)
}

// DropPublication drops it, if it exists, in a way that fails no writer.
func (s Slot) DropPublication(ctx context.Context, q pg.Querier) error {
	_, err := q.Exec(ctx, s.dropSQL(""))
	return err
}
