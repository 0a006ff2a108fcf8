package home

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
)

// PostgreSQL fills each table of a subscription through a slot on the publisher, which it names after the subscriber's system
// identifier and the OIDs of the subscription and the table. Shards that were made from one image can have all three in common.
// They would then drop and read each other's slot, and wait forever or lack rows. So our subscriptions get different OIDs.

var errOIDTaken = errors.New("a subscription on another shard has this OID")

// createWithOwnOID runs a CREATE SUBSCRIPTION until it gets an OID that no subscription of another shard has.
// A rollback does not give an OID back, so this takes at most one more try than there are subscriptions.
func (p *Plan) createWithOwnOID(ctx context.Context, on *Member, statement string) error {
	var taken []uint32
	for _, m := range p.members {
		oids, err := pg.Column[uint32](ctx, m.DB, `SELECT oid FROM pg_subscription`)
		if err != nil {
			return err
		}
		taken = append(taken, oids...)
	}
	for {
		err := pgx.BeginFunc(ctx, on.DB, func(tx pgx.Tx) error {
			const count = `SELECT count(*) FROM pg_subscription WHERE oid = ANY ($1)`
			var before, after int
			if err := tx.QueryRow(ctx, count, taken).Scan(&before); err != nil {
				return err
			}
			if err := execSecret(ctx, tx, statement); err != nil {
				return err
			}
			if err := tx.QueryRow(ctx, count, taken).Scan(&after); err != nil || after <= before {
				return err
			}
			return errOIDTaken
		})
		if !errors.Is(err, errOIDTaken) {
			return err
		}
	}
}

// sharesOID reports whether another shard has a subscription with the same OID, as one that was made by hand or by a repair may.
// A new table of such a subscription is filled by a Repair.
func (p *Plan) sharesOID(sub *subscription) bool {
	for _, m := range p.members {
		for _, other := range m.State.subscriptions {
			if other != sub && other.oid == sub.oid {
				return true
			}
		}
	}
	return false
}
