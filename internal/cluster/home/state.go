package home

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// State is what one database has of a cluster's publications, slots and subscriptions for home tables.
type State struct {
	version       int
	publishes     bool
	published     []schema.Name
	slots         map[string]slot
	subscriptions map[string]*subscription
	// withTriggers lists the tables that have a handover's triggers. blocked has those, and their partitions, where they are enabled.
	withTriggers []schema.Name
	blocked      map[schema.Name]bool
	// anyStandby says that the server would take one of the subscriptions for a synchronous standby.
	anyStandby bool

	history string
	copies  map[string]copyRecord // by home
	retired bool
}

type slot struct {
	active, lost  bool
	lag, retained int64 // bytes of WAL
}

type subscription struct {
	oid             int64
	enabled, owned  bool
	tables, copying []schema.Name
}

func (s *subscription) covers(published []schema.Name) bool {
	return !slices.ContainsFunc(published, func(leaf schema.Name) bool { return !slices.Contains(s.tables, leaf) })
}

// copyRecord is a row of bucketshift.home_copy.
type copyRecord struct{ homeHistory, ownHistory string }

// Read takes one round trip.
func Read(ctx context.Context, db *pgxpool.Pool, cluster string) (*State, error) {
	var f pipeline.Pipeline
	s := askState(&f, cluster)
	return s, f.To(ctx, db)
}

// ReadObjects is Read for a Removal. It works with any version of the bucketshift schema.
func ReadObjects(ctx context.Context, db *pgxpool.Pool, cluster string) (*State, error) {
	var f pipeline.Pipeline
	s := askObjects(&f, cluster)
	return s, f.To(ctx, db)
}

func askState(f *pipeline.Pipeline, cluster string) *State {
	s := askObjects(f, cluster)
	f.Add(`SELECT ` + HistorySQL).Each(func(row pipeline.Row) { s.history = string(row[0]) })
	f.Add(`SELECT home, home_history, own_history, retired FROM bucketshift.home_copy`).Each(func(row pipeline.Row) {
		s.copies[string(row[0])] = copyRecord{string(row[1]), string(row[2])}
		s.retired = s.retired || row.Bool(3)
	})
	return s
}

func askObjects(f *pipeline.Pipeline, cluster string) *State {
	s := &State{slots: map[string]slot{}, subscriptions: map[string]*subscription{}, blocked: map[schema.Name]bool{}, copies: map[string]copyRecord{}}
	name := func(row pipeline.Row) schema.Name { return schema.Name{Schema: string(row[0]), Object: string(row[1])} }
	ours := pipeline.Text(publication(cluster))
	f.Add(`
		SELECT current_setting('server_version_num'), EXISTS (SELECT FROM pg_publication WHERE pubname = $1::text),
		       current_setting('synchronous_standby_names') ~* ('\*|' || $1::text)`, ours).
		Each(func(row pipeline.Row) {
			s.version, s.publishes, s.anyStandby = int(row.Int(0)), row.Bool(1), row.Bool(2)
		})
	f.Add(`
		SELECT nspname, relname FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
		  JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace WHERE pubname = $1::text ORDER BY 1, 2`, ours).
		Each(func(row pipeline.Row) { s.published = append(s.published, name(row)) })
	f.Add(`
		SELECT slot_name, active, wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
		       (pg_current_wal_lsn() - confirmed_flush_lsn)::bigint, (pg_current_wal_lsn() - restart_lsn)::bigint
		  FROM pg_replication_slots s WHERE database = current_database() AND starts_with(slot_name, $1::text)`, ours).
		Each(func(row pipeline.Row) {
			s.slots[string(row[0])] = slot{row.Bool(1), row.Bool(2), row.Int(3), row.Int(4)}
		})
	f.Add(`
		SELECT nspname, relname, subname, subenabled, srsubstate = 'r', pg_has_role(subowner, 'USAGE'), s.oid
		  FROM pg_subscription s JOIN pg_database d ON d.oid = subdbid
		  LEFT JOIN (pg_subscription_rel JOIN pg_class c ON c.oid = srrelid JOIN pg_namespace n ON n.oid = relnamespace) ON srsubid = s.oid
		 WHERE datname = current_database() AND starts_with(subname, $1::text) ORDER BY 1, 2`, ours).Each(func(row pipeline.Row) {
		sub := s.subscriptions[string(row[2])]
		if sub == nil {
			sub = &subscription{oid: row.Int(6), enabled: row.Bool(3), owned: row.Bool(5)}
			s.subscriptions[string(row[2])] = sub
		}
		if row[0] == nil {
			return
		}
		sub.tables = append(sub.tables, name(row))
		if !row.Bool(4) {
			sub.copying = append(sub.copying, name(row))
		}
	})
	f.Add(`
		SELECT nspname, relname, tgenabled <> 'D', tgparentid = 0
		  FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid JOIN pg_namespace n ON n.oid = relnamespace
		 WHERE tgname = $1::text ORDER BY 1, 2`, pipeline.Text(rowTrigger)).Each(func(row pipeline.Row) {
		s.blocked[name(row)] = row.Bool(2)
		if row.Bool(3) {
			s.withTriggers = append(s.withTriggers, name(row))
		}
	})
	return s
}

// proven reports whether this shard's copy of a home's tables was shown to be right under both servers' present histories.
func (s *State) proven(name string, home *State) bool {
	return s.history != "" && home.history != "" && s.copies[name] == copyRecord{home.history, s.history}
}

// hasCopied reports whether this shard's rows of a home's tables came from a subscription, though that may be gone.
func (s *State) hasCopied(home string) bool {
	_, recorded := s.copies[home]
	return recorded
}

// failoverSlots reports whether the server can copy a logical slot to its standbys.
func (s *State) failoverSlots() bool { return s.version >= 170000 }

// replicates reports whether the shard publishes a table, or subscribes to it.
func (s *State) replicates(leaf schema.Name) bool {
	for _, sub := range s.subscriptions {
		if slices.Contains(sub.tables, leaf) {
			return true
		}
	}
	return slices.Contains(s.published, leaf)
}
