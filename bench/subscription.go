package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/pg"
)

// withSlot runs work with a slot, and a publication of the same name whose row filter is the bucket.
func (s *site) withSlot(ctx context.Context, work func(slot decoder.Slot, start pg.LSN) error) (err error) {
	source := s.source()
	slot := decoder.Slot(fmt.Sprintf("%s_%d", source.name, s.newMove()))
	defer func() {
		err = errors.Join(err, lastly(func(ctx context.Context) error { return slot.Drop(ctx, source.db) }))
	}()
	if err := slot.Publish(ctx, source.db, scope, s.layout.Moving); err != nil {
		return err
	}
	conn, err := source.db.Acquire(ctx)
	if err != nil {
		return err
	}
	start, err := slot.Create(ctx, conn.Conn())
	if conn.Release(); err != nil {
		return err
	}
	return work(slot, start)
}

// lastly cleans up, even after an interruption.
func lastly(steps ...func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return inOrder(ctx, steps...)
}

// withSubscription runs work from the moment that the subscription's worker exists, so the launcher's delay
// is not held against it. It streams in binary and commits asynchronously, which is its fastest.
func (s *site) withSubscription(ctx context.Context, slot decoder.Slot, copyData bool, work func(context.Context) error) (err error) {
	target := s.target().db
	_, err = target.Exec(ctx, fmt.Sprintf(
		"CREATE SUBSCRIPTION %[1]s CONNECTION %[2]s PUBLICATION %[1]s WITH (create_slot = false, binary = true, synchronous_commit = off, copy_data = %[3]t)",
		slot, pg.Literal(s.source().url), copyData))
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, lastly(statement(target, fmt.Sprintf(
			"ALTER SUBSCRIPTION %[1]s DISABLE; ALTER SUBSCRIPTION %[1]s SET (slot_name = NONE); DROP SUBSCRIPTION %[1]s", slot))))
	}()
	err = await(ctx, target, time.Millisecond, `SELECT EXISTS (SELECT FROM pg_stat_subscription WHERE subname = $1 AND pid IS NOT NULL)`, string(slot))
	if err != nil {
		return err
	}
	return work(ctx)
}

func (s *site) awaitFirstSync(ctx context.Context) error {
	return await(ctx, s.target().db, 10*time.Millisecond, `SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel`)
}

// markLastWrite writes once more, and returns a wait for that write. A subscription applies in commit order.
func (s *site) markLastWrite(ctx context.Context) (arrived func(context.Context) error, err error) {
	var version int64
	if err := s.source().db.QueryRow(ctx, updateSQL+" RETURNING row_version", moving, 1).Scan(&version); err != nil {
		return nil, err
	}
	s.ledger.record(1)
	return func(ctx context.Context) error {
		return await(ctx, s.target().db, 5*time.Millisecond, `SELECT row_version >= $1 FROM items WHERE tenant_id = 1 AND id = 1`, version)
	}, nil
}
