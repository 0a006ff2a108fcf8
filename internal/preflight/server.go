package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// FreeSlots counts the moves that a source has room for: each needs a slot and a WAL sender.
func FreeSlots(ctx context.Context, source pg.Querier) (slots, senders int, err error) {
	err = source.QueryRow(ctx, `
		SELECT current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots),
		       current_setting('max_wal_senders')::int - (SELECT count(*) FROM pg_stat_replication)`).Scan(&slots, &senders)
	return slots, senders, err
}

func (c *checker) sourceSettings(ctx context.Context, s *side, hasSlot bool) error {
	var walLevel, keepSize string
	err := s.DB.QueryRow(ctx, `SELECT current_setting('wal_level'), current_setting('max_slot_wal_keep_size')`).Scan(&walLevel, &keepSize)
	if err != nil {
		return err
	}
	if walLevel != "logical" {
		c.add(Error, s.Name, found("wal_level is %s, and a move needs logical", walLevel).
			Then("ALTER SYSTEM SET wal_level = logical; and restart the server"))
	}
	if keepSize == "-1" {
		c.add(Warning, s.Name, found("max_slot_wal_keep_size is unlimited, so a move that nobody drives can fill the disk").
			Then("ALTER SYSTEM SET max_slot_wal_keep_size = '%dMB'; SELECT pg_reload_conf();", 2*c.Config.MaxRetainedWAL>>20))
	}
	slots, senders, err := FreeSlots(ctx, s.DB)
	if err != nil || hasSlot {
		return err
	}
	if slots < 1 {
		c.add(Error, s.Name, found("no replication slot is free").
			Then("drop one that pg_replication_slots shows unused, or raise max_replication_slots and restart the server"))
	}
	if senders < 1 {
		c.add(Error, s.Name, found("no WAL sender is free").Then("raise max_wal_senders and restart the server"))
	}
	return nil
}

// transactions warns of those that the making of the slot would wait for.
func (c *checker) transactions(ctx context.Context, s *side) error {
	rows, _ := s.DB.Query(ctx, `
		SELECT format('prepared transaction %L has been open since %s', gid, date_trunc('second', prepared)),
		       format('in database %I: COMMIT PREPARED %L; or ROLLBACK PREPARED %2$L;', database, gid) FROM pg_prepared_xacts
		UNION ALL
		SELECT format('pid %s has had a writing transaction open for %s', pid, date_trunc('second', now() - xact_start)),
		       format('let it end, or: SELECT pg_terminate_backend(%s);', pid)
		  FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND xact_start < now() - interval '5 s'
		LIMIT 20`)
	var problem, remedy string
	_, err := pgx.ForEachRow(rows, []any{&problem, &remedy}, func() error {
		c.add(Warning, s.Name, found("%s; a move cannot make its slot until that ends", problem).Then("%s", remedy))
		return nil
	})
	return err
}

// alike makes sure that the two servers would give equal rows equal digests.
func (c *checker) alike(ctx context.Context, source, target *side) error {
	var encodings [2]string
	var hashes [2]int64
	for i, s := range []*side{source, target} {
		err := s.DB.QueryRow(ctx, `SELECT current_setting('server_encoding'), hashtextextended('some text of several words' COLLATE "C", 0)`).
			Scan(&encodings[i], &hashes[i])
		if err != nil {
			return err
		}
	}
	switch {
	case encodings[0] != encodings[1]:
		return found("the encoding is %s on %s and %s on %s", encodings[0], source.Name, encodings[1], target.Name).
			Then("create the database with ENCODING '%s'", encodings[0])
	case hashes[0] != hashes[1]:
		return found("%s and %s hash text differently, so their rows cannot be compared", source.Name, target.Name).Then("use machines of the same byte order")
	}
	return nil
}

func oids(tables ...[]*schema.Table) []uint32 {
	all := []uint32{}
	for _, t := range slices.Concat(tables...) {
		all = append(all, t.OID)
	}
	return all
}

// privileges prints the GRANTs that the role lacks. Only a table's owner may publish it, or add a trigger that always fires.
func (c *checker) privileges(ctx context.Context, s *side, asSource bool) error {
	var referred []*schema.Table
	for _, t := range slices.Concat(s.layout.Moving, s.layout.Shared) {
		for _, fk := range t.References {
			referred = append(referred, fk.Parent)
		}
		for _, fk := range t.ReferencedBy {
			if t.Role == schema.Moving {
				referred = append(referred, fk.Child)
			}
		}
	}
	sequences := []string{}
	for _, name := range s.layout.SequenceNames() {
		sequences = append(sequences, name.SQL())
	}
	rows, _ := s.DB.Query(ctx, `
		WITH me AS (SELECT * FROM pg_roles WHERE rolname = current_user),
		tables AS (SELECT c.*, CASE WHEN oid = ANY ($2) THEN '{SELECT,INSERT,UPDATE,DELETE}' WHEN oid = ANY ($3) AND NOT $1 THEN '{SELECT,INSERT}'
		                            ELSE '{SELECT}' END::text[] AS needs FROM pg_class c WHERE oid = ANY ($2::oid[] || $3::oid[] || $4::oid[])),
		sequences AS (SELECT c.* FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		               WHERE c.relkind = 'S' AND format('"%s"."%s"', replace(n.nspname, '"', '""'), replace(c.relname, '"', '""')) = ANY ($5))
		SELECT 'stream changes', format('ALTER ROLE %I REPLICATION;', rolname) FROM me
		 WHERE $1 AND NOT (rolsuper OR rolreplication OR coalesce(pg_has_role(to_regrole('rds_replication'), 'USAGE'), false))
		UNION SELECT 'keep triggers from firing twice', format('GRANT SET ON PARAMETER session_replication_role TO %I;', current_user)
		 WHERE NOT has_parameter_privilege('session_replication_role', 'SET')
		UNION SELECT 'create a publication', format('GRANT CREATE ON DATABASE %I TO %I;', current_database(), current_user)
		 WHERE $1 AND NOT has_database_privilege(current_database(), 'CREATE')
		UNION SELECT 'stage the rows of tables that follow', format('GRANT TEMPORARY ON DATABASE %I TO %I;', current_database(), current_user)
		 WHERE $6 AND NOT $1 AND NOT has_database_privilege(current_database(), 'TEMPORARY')
		UNION SELECT 'publish tables that it does not own', format('GRANT %s TO %I;', relowner::regrole, current_user) FROM tables
		 WHERE $1 AND oid = ANY ($2) AND NOT pg_has_role(relowner, 'USAGE') AND NOT (SELECT rolsuper FROM pg_roles r WHERE r.oid = relowner)
		UNION SELECT 'publish tables that it does not own', format('ALTER TABLE %s OWNER TO %I;', oid::regclass, current_user) FROM tables
		 WHERE $1 AND oid = ANY ($2) AND NOT pg_has_role(relowner, 'USAGE') AND (SELECT rolsuper FROM pg_roles r WHERE r.oid = relowner)
		UNION SELECT 'use schemas', format('GRANT USAGE ON SCHEMA %s TO %I;', relnamespace::regnamespace, current_user) FROM tables
		 WHERE NOT has_schema_privilege(relnamespace, 'USAGE')
		UNION SELECT 'read and write tables', format('GRANT %s ON %s TO %I;', array_to_string(needs, ', '), oid::regclass, current_user) FROM tables
		 WHERE EXISTS (SELECT FROM unnest(needs) p WHERE NOT has_table_privilege(oid, p))
		UNION SELECT 'read and advance sequences', format('GRANT SELECT, UPDATE ON SEQUENCE %s TO %I;', oid::regclass, current_user) FROM sequences
		 WHERE NOT has_table_privilege(oid, 'SELECT') OR NOT $1 AND NOT has_table_privilege(oid, 'UPDATE')
		UNION SELECT format('see past the row-level security of %s', t.oid::regclass), format('ALTER ROLE %I BYPASSRLS;', rolname) FROM tables t, me
		 WHERE relrowsecurity AND NOT (rolsuper OR rolbypassrls) AND (relforcerowsecurity OR NOT pg_has_role(relowner, 'USAGE'))
		ORDER BY 1, 2`,
		asSource, oids(s.layout.Moving), oids(s.layout.Shared), oids(referred), sequences,
		slices.ContainsFunc(s.layout.Moving, func(t *schema.Table) bool { return t.Follows != nil }))
	var needs []string
	grants := map[string][]string{}
	var need, grant string
	_, err := pgx.ForEachRow(rows, []any{&need, &grant}, func() error {
		if grants[need] == nil {
			needs = append(needs, need)
		}
		grants[need] = append(grants[need], grant)
		return nil
	})
	for _, need := range needs {
		c.add(Error, s.Name, found("the role may not %s", need).Then("%s", strings.Join(grants[need], "\n")))
	}
	if err != nil {
		return fmt.Errorf("reading privileges: %w", err)
	}
	return nil
}
