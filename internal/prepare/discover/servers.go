package discover

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// serverFacts is what the servers and the role allow.
type serverFacts struct {
	noHomes   string                 // why no table can have a home on the first server, or ""
	filled    map[schema.Name]string // tables that have rows of their own on another shard, with its name
	equipped  []config.Server        // the servers that have tables already
	obstacles []string
}

// askServers fails only if the first server does not answer. Any other is listed as an obstacle, since it may not be set up yet.
// If there is only one server, it is also asked what a future subscriber would be allowed.
func askServers(ctx context.Context, servers []config.Server) (serverFacts, error) {
	facts := serverFacts{filled: map[schema.Name]string{}}
	for i, server := range servers {
		conn, err := pg.Connect(ctx, server, pg.Use{})
		if err == nil {
			err = facts.ask(ctx, conn, server, i == 0)
			if err == nil && (i > 0 || len(servers) == 1) {
				err = facts.trySubscribing(ctx, conn, server, servers[0])
			}
			pg.Close(conn)
		}
		switch {
		case err == nil:
		case i == 0 || ctx.Err() != nil:
			return facts, err
		default:
			facts.obstacles = append(facts.obstacles, refusal.From(err).Problem+"; once it answers, run discover again, which asks what the role may do there")
		}
	}
	return facts, nil
}

func (f *serverFacts) ask(ctx context.Context, conn *pgx.Conn, server config.Server, first bool) error {
	var logical, anyStandby, hasTables bool
	var filled []schema.Name
	const applications = `
		SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		 WHERE relkind IN ('r', 'p') AND nspname !~ '^(pg_.*|information_schema|bucketshift)$'
		   AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e' OFFSET 0)`
	err := conn.QueryRow(ctx, `
		WITH tables AS (`+applications+`)
		SELECT current_setting('wal_level') = 'logical', current_setting('synchronous_standby_names') ~ '\*', EXISTS (TABLE tables),
		       (SELECT json_agg(json_build_object('schema', nspname, 'object', relname)) FROM tables JOIN pg_class c USING (oid, relname)
		         WHERE NOT $1 AND (reltuples > 0 OR pg_stat_get_live_tuples(oid) > 0) AND oid NOT IN (SELECT srrelid FROM pg_subscription_rel))`, first).
		Scan(&logical, &anyStandby, &hasTables, &filled)
	if err != nil {
		return fmt.Errorf("%s: %w", server.Name, err)
	}
	if !logical {
		f.obstacles = append(f.obstacles, fmt.Sprintf("wal_level is not logical on %s; set it, and restart that server", server.Name))
	}
	if first && anyStandby {
		f.noHomes = fmt.Sprintf("the * in synchronous_standby_names on %s would count a subscription as a synchronous standby", server.Name)
	}
	if hasTables {
		f.equipped = append(f.equipped, server)
	}
	for _, name := range filled {
		f.filled[name] = server.Name
	}
	return nil
}

// trySubscribing asks the server, since providers grant that right by rules of their own. The subscription
// never connects, and is rolled back. From version 16, only a superuser may subscribe without a password.
func (f *serverFacts) trySubscribing(ctx context.Context, conn *pgx.Conn, server, first config.Server) error {
	connection := "dbname=none"
	if first.Conn.Password != "" {
		connection += " password=none"
	}
	tx, err := conn.Begin(ctx)
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, fmt.Sprintf(`
		SET LOCAL lock_timeout = '1s';
		CREATE SUBSCRIPTION bucketshift_discover CONNECTION %s PUBLICATION bucketshift_discover WITH (connect = false)`, pg.Literal(connection)))
	switch pg.Code(err) {
	case pg.InsufficientPrivilege:
		f.noHomes = cmp.Or(f.noHomes, fmt.Sprintf("the role may not subscribe on %s (that takes a superuser, or from version 16 pg_create_subscription)", server.Name))
	case passwordRequired:
		f.noHomes = cmp.Or(f.noHomes, fmt.Sprintf("the role may subscribe on %s only with a password, and has none for %s", server.Name, first.Name))
	}
	return tx.Rollback(ctx)
}

const passwordRequired = "2F003"
