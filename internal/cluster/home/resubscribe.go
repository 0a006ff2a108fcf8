package home

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/retry"
	"github.com/bucketshift/bucketshift/internal/testkit/hook"
)

// resubscribe starts the subscription afresh, without emptying a table.
//
// A new slot exports the snapshot at which its stream begins. One transaction on the subscriber then makes the tables equal to that
// snapshot and enables the subscription, so readers see the old rows or the new, and no change is missed or applied twice.
func (r *repairer) resubscribe(ctx context.Context, written *Written) error {
	if err := r.replaceSubscription(ctx); err != nil {
		return err
	}
	hook.At(hook.HomeDetached)
	for _, l := range r.leaves {
		if err := passValues(ctx, r.home, r.shard, l.Table); err != nil {
			return err
		}
	}
	home, err := r.newSlot(ctx)
	if err != nil {
		return err
	}
	err = pgx.BeginFunc(ctx, r.shard, func(tx pgx.Tx) error {
		// As for the subscription itself, no trigger and no cascade fires.
		if _, err := tx.Exec(ctx, `SET LOCAL session_replication_role = replica; SET LOCAL bucketshift.internal = on`); err != nil {
			return err
		}
		for _, l := range r.leaves {
			if err := l.repair(ctx, home, tx, written); err != nil {
				return fmt.Errorf("%s: %w", l, err)
			}
		}
		var watermark *int64
		if err := home.QueryRow(ctx, `SELECT max(mark) FROM bucketshift.home_mark WHERE home = $1`, r.Home.Name).Scan(&watermark); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, `DELETE FROM bucketshift.home_mark WHERE home = $1`, r.Home.Name); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, `INSERT INTO bucketshift.home_mark SELECT $1, $2::bigint WHERE $2 IS NOT NULL`, r.Home.Name, watermark); err != nil {
			return err
		}
		hook.At(hook.HomeWritten)
		_, err := tx.Exec(ctx, recordCopy(r.Home.Name, r.theirs.history, r.ours.history)+"ALTER SUBSCRIPTION "+r.name+" ENABLE")
		return err
	})
	if err != nil {
		return err // closing the session ends the home's transaction
	}
	return home.Rollback(ctx)
}

func (l leaf) repair(ctx context.Context, home, tx pgx.Tx, written *Written) error {
	// This stops neither readers nor foreign key checks.
	if _, err := tx.Exec(ctx, "LOCK TABLE "+l.From()+" IN SHARE ROW EXCLUSIVE MODE"); err != nil {
		return err
	}
	// Rolling back to the savepoint frees the home's table for migrations, and keeps the snapshot.
	reading, err := home.Begin(ctx)
	if err != nil {
		return err
	}
	differ, err := l.differing(ctx, reading, tx, nil)
	if err != nil {
		return err
	}
	// A table that was rewritten or truncated after the snapshot looks empty in it.
	var intact bool
	err = reading.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_class WHERE oid = $1::text::regclass AND relfilenode = pg_relation_filenode(oid))`, l.Name.SQL()).Scan(&intact)
	if err == nil && !intact {
		return refusal.New(refusal.Failed, "%s was rewritten on its home during a repair", l).Then("run: bucketshift recover")
	}
	if err == nil && len(differ) > 0 {
		err = l.writeDifference(ctx, reading, tx, differ, written)
	}
	if err != nil {
		return err
	}
	return reading.Rollback(ctx)
}

// replaceSubscription leaves a disabled subscription that has no position, since the old position may be of another history.
// If the server refuses, the old subscription stays as it is.
func (r *repairer) replaceSubscription(ctx context.Context) error {
	connections := []string{connectionTo(r.Home, r.Home.Conn.Password)}
	// Someone may have given it a connection of their own, because the subscriber cannot use the configuration's URL.
	var own string
	err := r.shard.QueryRow(ctx, `
		SELECT subconninfo FROM pg_subscription s JOIN pg_database d ON d.oid = subdbid WHERE datname = current_database() AND subname = $1`, r.name).Scan(&own)
	switch {
	case err == nil && own != connections[0]:
		if connections = append(connections, own); r.theirs.slots[r.name].active {
			slices.Reverse(connections)
		}
	case err != nil && !errors.Is(err, pgx.ErrNoRows) && pg.Code(err) != pg.InsufficientPrivilege:
		return err
	}
	var first *pgconn.PgError
	for _, connection := range connections {
		err := r.subscribeDisabled(ctx, connection)
		cause, refused := errors.AsType[*pgconn.PgError](err)
		if !refused {
			return err
		}
		if first == nil {
			first = cause
		}
	}
	problem := fmt.Sprintf("%s must subscribe again to the home tables of %s, and cannot: %s", r.Shard.Name, r.Home.Name, strings.Join(strings.Fields(first.Message), " "))
	if first.Code == pg.InsufficientPrivilege {
		return refusal.New(refusal.Refused, "%s", problem).Then("run bucketshift recover once with a superuser in the URL of %s", r.Shard.Name)
	}
	return refusal.New(refusal.Failed, "%s", problem).Then("give %s a URL by which %s can reach it too, and run: bucketshift recover", r.Home.Name, r.Shard.Name)
}

func (r *repairer) subscribeDisabled(ctx context.Context, connection string) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return pgx.BeginFunc(ctx, r.shard, func(tx pgx.Tx) error {
		script := "SET LOCAL statement_timeout = '30s';" + recordCopy(r.Home.Name, "", "") + revive
		if r.ours.subscriptions[r.name] != nil {
			script += detach(r.name)
		}
		if _, err := tx.Exec(ctx, script); err != nil {
			return err
		}
		options := append(failoverOption(r.theirs, r.ours), "copy_data = false", "enabled = false")
		if err := execSecret(ctx, tx, createSubscription(r.Cluster, r.name, connection, options...)); err != nil {
			return err
		}
		// A connection that leads to another database draws only a warning.
		_, err := tx.Exec(ctx, fmt.Sprintf(`
			DO $$ BEGIN
			  IF NOT EXISTS (SELECT FROM pg_subscription s JOIN pg_subscription_rel ON srsubid = s.oid WHERE subname = %s) THEN
			    RAISE 'its connection leads to a database without the publication';
			  END IF;
			END $$`, pg.Literal(r.name)))
		return err
	})
}

// newSlot replaces the slot, and returns a transaction on the home that sees exactly what the slot's stream will not bring.
func (r *repairer) newSlot(ctx context.Context) (pgx.Tx, error) {
	// The slot waits for the transactions that are open on the home.
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := release(ctx, r.home, r.name); err != nil {
		return nil, err
	}
	settings := pg.Config(r.Home, pg.Use{}).Config
	settings.RuntimeParams["replication"] = "database"
	sender, err := pgconn.ConnectConfig(ctx, &settings)
	if err != nil {
		return nil, pg.Unreachable(r.Home.Name, err)
	}
	defer sender.Close(ctx)
	if err := sender.Exec(ctx, fmt.Sprintf("SET lock_timeout = %d", stepTimeout.Milliseconds())).Close(); err != nil {
		return nil, err
	}
	options := "SNAPSHOT 'export'"
	if r.theirs.failoverSlots() {
		options += ", FAILOVER true"
	}
	results, err := sender.Exec(ctx, fmt.Sprintf("CREATE_REPLICATION_SLOT %s LOGICAL pgoutput (%s)", r.name, options)).ReadAll()
	if err != nil {
		return nil, fmt.Errorf("making its slot, which waits for the transactions that are open on %s: %w", r.Home.Name, err)
	}
	snapshot := string(results[0].Rows[0][2])
	return r.home.BeginTx(ctx, pgx.TxOptions{BeginQuery: "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT " + pg.Literal(snapshot)})
}

// release drops a slot whose subscription has gone. Its WAL sender may not know that yet, as after the subscriber's host has failed.
func release(ctx context.Context, home pg.Querier, slot string) error {
	return retry.While(ctx, slotTimeout, inUse, func() error {
		_, err := home.Exec(ctx, `SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1 AND active`, slot)
		if err == nil || pg.Code(err) == pg.InsufficientPrivilege {
			_, err = home.Exec(ctx, dropSlot(slot))
		}
		return err
	})
}
