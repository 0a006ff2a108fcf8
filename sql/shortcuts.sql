-- What package client sends in place of a call of enter, where a bucket is a value. It is prepared, and its parameter is bound:
--
--   SELECT bucketshift.enter($1, $2) WHERE NOT EXISTS (SELECT FROM bucketshift.guard_at_rest WHERE bucket = $1 AND epoch = $2)
--
-- That starts one executor and no PL/pgSQL function, and whatever a view does not admit is left to enter.
-- These objects are never replaced, since that would wait for every writer. One that must change needs a new name.
DO $$ BEGIN
  IF to_regtype('bucketshift.locked_bucket') IS NOT NULL THEN
    RETURN;
  END IF;

  -- The type of $1. The server reads a Bind message's parameters first, and takes the statement's snapshot afterwards.
  -- So the lock comes before the read, as in enter. That holds for no literal, and for no cast inside the statement.
  CREATE DOMAIN bucketshift.locked_bucket AS text
    CHECK (pg_advisory_xact_lock_shared(bucketshift.lock_key(bucketshift.canon(VALUE))) IS NOT NULL);

  -- At the other isolation levels the snapshot is the transaction's, and older than the lock.
  CREATE VIEW bucketshift.guard_at_rest AS
    SELECT bucket, epoch FROM bucketshift.guard
     WHERE state = 'ACTIVE' AND NOT frozen AND current_setting('transaction_isolation') = 'read committed';

  -- Reading a row emits its message. That vouches for the lock, so the view takes the lock again and does not trust its reader.
  -- The planner applies this condition last, since it is the most expensive.
  CREATE VIEW bucketshift.guard_moving AS
    SELECT bucket, epoch FROM bucketshift.guard
     WHERE CASE WHEN state <> 'MIGRATING' OR frozen OR current_setting('transaction_isolation') <> 'read committed' THEN false
                WHEN pg_advisory_xact_lock_shared(bucketshift.lock_key(bucket)) IS NOT NULL THEN (
                  SELECT pg_logical_emit_message(true, 'bucketshift.enter', bucketshift.signed_with(secret, 'bucketshift.enter', move_id, bucket))
                    FROM bucketshift.signing WHERE only_row AND move_id > after_move AND unhindered_since = pg_postmaster_start_time()) IS NOT NULL END;
END $$;
