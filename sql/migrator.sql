-- What only bucketshift calls. These run with the caller's rights, and the tables are closed to applications.

-- Every write of a driver begins here. The row lock makes a newer driver wait for this
-- transaction, and the check then fails for all later ones.
CREATE OR REPLACE FUNCTION bucketshift.hold(b text, move bigint, gen bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM FROM bucketshift.claim c WHERE c.bucket = b AND c.move_id = move AND c.generation = gen FOR SHARE;
  IF NOT FOUND THEN
    RAISE EXCEPTION 'bucket %: another driver has taken move %', b, move USING ERRCODE = 'BS100';
  END IF;
END $$;

-- Every write to a target begins here, and every delete of a copy with state MOVED.
CREATE OR REPLACE FUNCTION bucketshift.hold_guard(b text, move bigint, wanted text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM FROM bucketshift.guard g WHERE g.bucket = b AND g.move_id = move AND g.state = wanted FOR SHARE;
  IF NOT FOUND THEN
    RAISE EXCEPTION 'bucket % is no longer % for move %', b, wanted, move USING ERRCODE = 'BS100';
  END IF;
END $$;

-- Queues for the bucket's lock, and leaves a dead-man switch behind: the server ends this
-- session when the rest of max_pause is spent. So send "BEGIN; SELECT ..." as ONE simple-protocol
-- message, and after it nothing but COMMIT or ROLLBACK. Any other statement rewinds the switch.
CREATE OR REPLACE FUNCTION bucketshift.stop_writers(b text, max_pause_ms integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  deadline timestamptz := clock_timestamp() + max_pause_ms * interval '1 ms';
BEGIN
  PERFORM set_config('lock_timeout', greatest(1, max_pause_ms / 2)::text, true);
  PERFORM pg_advisory_xact_lock(bucketshift.lock_key(b));
  -- At least 1, because 0 turns the timeout off.
  PERFORM set_config('idle_in_transaction_session_timeout',
    greatest(1, floor(extract(epoch FROM deadline - clock_timestamp()) * 1000))::integer::text, true);
END $$;

-- Opens the cutover's transaction, whose COMMIT is the only commit point. Returns "frozen".
CREATE OR REPLACE FUNCTION bucketshift.fence(b text, move bigint, gen bigint, target text, secret text, max_pause_ms integer)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  is_frozen boolean;
BEGIN
  PERFORM bucketshift.hold(b, move, gen);
  PERFORM bucketshift.stop_writers(b, max_pause_ms);
  UPDATE bucketshift.guard g SET state = 'MOVED', owner = target, epoch = g.epoch + 1, token = secret
   WHERE g.bucket = b AND g.state = 'MIGRATING' AND g.move_id = move
   RETURNING g.frozen INTO is_frozen;
  IF NOT FOUND THEN
    RAISE EXCEPTION 'bucket % is no longer MIGRATING for move %', b, move USING ERRCODE = 'BS100';
  END IF;
  RETURN is_frozen;
END $$;

REVOKE EXECUTE ON FUNCTION bucketshift.hold, bucketshift.hold_guard, bucketshift.stop_writers, bucketshift.fence FROM PUBLIC;
