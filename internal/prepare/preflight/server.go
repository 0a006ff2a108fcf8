package preflight

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/platform"
	"github.com/bucketshift/bucketshift/internal/prepare/enforce"
	"github.com/bucketshift/bucketshift/internal/prepare/grants"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// server is what the checks know of a shard, apart from its tables.
type server struct {
	facts
	settings platform.Settings
	room     pg.Connections
	triggers enforce.Installed
}

type facts struct {
	FreeSlots, FreeSenders int
	Recovering             bool
	Login, Role            string // quoted
	SeesAll                bool   // sessions of other roles. There is always a process that is not the role's, such as the checkpointer
	MayWatchDDL            bool   // with the event trigger of sql/unpublish.sql
	Hash                   int64  // of some text
	Fit                    string // of the bucket column, at init
}

const freeSlotsSQL = `
	SELECT current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots),
	       current_setting('max_wal_senders')::int - (SELECT count(*) FROM pg_stat_replication)`

// FreeSlots counts the moves that a source has room for: each needs a slot and a WAL sender.
func FreeSlots(ctx context.Context, source pg.Querier) (slots, senders int, err error) {
	err = source.QueryRow(ctx, freeSlotsSQL).Scan(&slots, &senders)
	return slots, senders, err
}

func (s *side) askServer() {
	s.settings = platform.Ask(&s.batch, "server_version_num", "server_encoding", "wal_level", "output_plugin_libraries",
		"max_slot_wal_keep_size", "max_replication_slots", "max_wal_senders", "max_connections", "max_locks_per_transaction")
	pg.Each(s.batch.Queue(`
		SELECT free.*, pg_is_in_recovery(), quote_ident(session_user), quote_ident(current_user),
		       NOT EXISTS (SELECT FROM pg_stat_activity WHERE query = '<insufficient privilege>'),
		       current_setting('is_superuser')::boolean AND pg_get_userbyid(proowner) = current_user,
		       hashtextextended('some text of several words' COLLATE "C", 0), bucketshift.key_fit()
		  FROM (`+freeSlotsSQL+`) free(slots, senders), pg_proc WHERE oid = 'bucketshift.unpublish'::regproc`), func(f facts) { s.facts = f })
	pg.Each(s.batch.Queue(pg.ConnectionsSQL), func(room pg.Connections) { s.room = room })
}

// raise is the remedy that adds to a setting.
func (s *server) raise(name string, by int) string {
	return s.settings[name].Remedy(s.settings.Int(name) + by)
}

// undecodable says which setting keeps a server from decoding its changes, or returns nil.
func (s *server) undecodable() *refusal.Refusal {
	if level := s.settings["wal_level"]; level.Value != "logical" {
		return found("wal_level is %s, and a move needs logical", level.Value).Then("%s", level.Remedy("logical"))
	}
	if !s.settings.AllowsPgoutput() {
		return platform.PluginRefused(s.Login)
	}
	return nil
}

func (c *checker) sourceSettings(s *side, hasSlot bool) {
	if s.layout.Kind == c.cluster.Space.Kind && s.layout.Fit.String() != s.Fit {
		c.add(Error, s.Name, found("the length or precision of the bucket column has changed since init, so the guard could misplace a key").
			Then("bucketshift init"))
	}
	c.add(Error, s.Name, s.undecodable())
	if keep := s.settings["max_slot_wal_keep_size"]; keep.Value == "-1" {
		c.add(Warning, s.Name, found("max_slot_wal_keep_size is unlimited, so the slot of an interrupted move can fill the disk").
			Then("%s", keep.Remedy(fmt.Sprintf("%dMB", 2*c.cluster.Config.MaxRetainedWAL>>20))))
	}
	if s.FreeSlots < 1 && !hasSlot {
		c.add(Error, s.Name, found("no replication slot is free; pg_replication_slots shows whether one is unused").
			Then("%s", s.raise("max_replication_slots", 10)))
	}
	if s.FreeSenders < 1 && !hasSlot {
		c.add(Error, s.Name, found("no WAL sender is free").Then("%s", s.raise("max_wal_senders", 10)))
	}
}

// transactions warns of open transactions, since creating the replication slot would wait for them.
func (c *checker) transactions(s *side) {
	if !s.SeesAll {
		c.add(Warning, s.Name, found("the role cannot see how old other roles' transactions are, nor how far standbys lag").
			Then("GRANT pg_read_all_stats TO %s;", s.Role))
	}
	pg.Each(s.batch.Queue(`
		SELECT format('prepared transaction %L has been open since %s', gid, date_trunc('second', prepared)),
		       format('in database %I: COMMIT PREPARED %L; or ROLLBACK PREPARED %2$L;', database, gid) FROM pg_prepared_xacts
		UNION ALL
		SELECT format('pid %s has had a writing transaction open for %s', pid, date_trunc('second', now() - xact_start)),
		       format('SELECT pg_terminate_backend(%s); -- or let it end', pid)
		  FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND xact_start < now() - interval '5 s'
		LIMIT 20`), func(open struct{ Problem, Remedy string }) {
		c.add(Warning, s.Name, found("%s; a move cannot make its slot until that ends", open.Problem).Then("%s", open.Remedy))
	})
}

// alike makes sure that the two servers would give equal rows equal digests.
func (c *checker) alike(source, target *side) {
	if ours, theirs := source.settings["server_encoding"].Value, target.settings["server_encoding"].Value; ours != theirs {
		c.add(Error, target.Name, found("the encoding is %s on %s and %s on %s", ours, source.Name, theirs, target.Name).
			Then("create the database with ENCODING '%s'", ours))
	} else if source.Hash != target.Hash {
		c.add(Error, target.Name, found("%s and %s hash text differently, so their rows cannot be compared", source.Name, target.Name).
			Then("use machines of the same byte order"))
	}
}

// privileges prints the GRANTs that the role lacks.
func (c *checker) privileges(s *side, use grants.Use) {
	grants.Ask(&s.batch, s.layout, use, func(lack grants.Lack) { c.add(Error, s.Name, mayNot(lack)) })
}

// mayNot has the first lack for its problem, and the statements of all for its remedy.
func mayNot(lacks ...grants.Lack) *refusal.Refusal {
	return found("the role may not %s", lacks[0].What).Then("%s", grants.Script(lacks...))
}

// A move needs this many connections on each shard, with one worker. It takes more only where there is room.
const leastConnections = 3

// connections refuses a move that would have to cut into the application's reserve.
func (c *checker) connections(s *side) {
	needed := leastConnections
	if s.Name == c.cluster.CatalogShard {
		needed++ // the lease
	}
	if s.room.Spare() < needed {
		c.add(Error, s.Name, found("%d connections are free; a move needs %d, and leaves %d to the application", max(0, s.room.Free), needed, s.room.Reserve()).
			Then("let other moves end, or close idle connections; or: %s", s.raise("max_connections", 20)))
	}
}

// locks refuses a table that cannot move partition by partition, and whose locks could crowd the application's out of the lock table.
func (c *checker) locks(s *side) {
	wide := seq.Filter(s.layout.Moving, func(t *schema.Table) bool { return t.Locks() > schema.MaxLocks })
	// Each worker and the replica may lock them all, in each move that serve runs at once.
	cfg, needed := c.cluster.Config, 0
	for _, t := range wide {
		needed += t.Locks() * (cfg.CopyWorkers + 1) * cfg.MaxMovesPerShard
	}
	if room := s.settings.Int("max_locks_per_transaction") * s.room.Limit; needed > room/2 {
		c.add(Error, s.Name, found("moves could hold %d locks on the partitions and indexes of %s, and the server has room for %d", needed, wide[0], room).
			Then("lower copy_workers and max_moves_per_shard; or: %s", s.settings["max_locks_per_transaction"].Remedy(2*needed/s.room.Limit+1)))
	}
}

// virtualColumns refuses where a move cannot have the event trigger of sql/unpublish.sql.
func (c *checker) virtualColumns(s *side) {
	full := seq.Filter(s.layout.Moving, func(t *schema.Table) bool {
		return slices.ContainsFunc(t.Leaves(), (*schema.Table).HasFullIdentity)
	})
	if len(full) > 0 && !c.cluster.Config.NoVirtualColumns && s.settings.Int("server_version_num") >= 180000 && !s.MayWatchDDL {
		c.add(Error, s.Name, found("adding a virtual generated column to %s during a move would fail every UPDATE and DELETE of that table until bucketshift "+
			"has noticed; an event trigger prevents that, but only if a superuser ran init", namesOf(full)).
			Then("# run init and the move as a superuser; or, if no migration adds such a column during a move, put this at the top of the configuration\n"+
				"no_virtual_columns = true"))
	}
}

// Unwatchable says why the changes on a move's target cannot be published, or returns nil. layout is paired with theirs.
func Unwatchable(ctx context.Context, target *pgxpool.Pool, name string, layout, theirs *schema.Layout) (*refusal.Refusal, error) {
	s := &side{Shard: &cluster.Shard{Server: config.Server{Name: name}, DB: target}}
	var lacks []grants.Lack
	s.askServer()
	grants.Ask(&s.batch, theirs, grants.Use{Source: true}, func(lack grants.Lack) { lacks = append(lacks, lack) })
	err := s.send(ctx)
	return s.unwatchable(layout, lacks), err
}

// unwatchable is Unwatchable once the server has answered. lacks has the privileges that the role needs to publish there.
func (s *side) unwatchable(layout *schema.Layout, lacks []grants.Lack) *refusal.Refusal {
	why := s.undecodable()
	for _, t := range layout.Moving {
		if why == nil && !layout.HasProblem(t) {
			why = t.Unwatchable(s.Name)
		}
	}
	if why == nil && lacks != nil {
		return mayNot(lacks...)
	}
	return why
}

// watch refuses a target that can have no slot, unless enforce keeps other writers from the copy.
func (c *checker) watch(source, target *side, lacks []grants.Lack, hasSlot bool) {
	why := target.unwatchable(source.layout, lacks)
	if why == nil && !hasSlot && min(target.FreeSlots, target.FreeSenders) < 1 {
		why = found("no replication slot or WAL sender is free").Then("raise max_replication_slots and max_wal_senders, and restart the server")
	}
	if why != nil && !source.triggers.On {
		c.add(Error, target.Name, found("no slot can be created there (%s), and enforce is off, so a write to the copy that skips the guard would go unnoticed, "+
			"and cancel would delete it", why.Problem).Then("bucketshift enforce on; or:\n%s", why.Remedy))
	}
}
