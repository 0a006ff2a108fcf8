-- What only bucketshift calls. These run with the caller's rights, and the tables are closed to applications.

-- Every write of a driver begins here. The row lock makes a newer driver wait for this
-- transaction, and the check then fails for all later ones.
CREATE OR REPLACE FUNCTION bucketshift.claimed(move bigint, gen bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  since timestamptz;
BEGIN
  SELECT c.started INTO since FROM bucketshift.claim c WHERE c.move_id = move AND c.generation = gen FOR SHARE;
  IF NOT FOUND THEN
    RAISE EXCEPTION 'another driver has taken move %', move USING ERRCODE = 'BS100';
  ELSIF since IS DISTINCT FROM pg_postmaster_start_time() THEN
    RAISE EXCEPTION 'the server has restarted' USING ERRCODE = 'connection_failure';
  END IF;
END $$;

-- Locks guard rows until the transaction ends, and fails unless each is in the wanted state for its own move.
CREATE OR REPLACE FUNCTION bucketshift.pin_guards(buckets text[], moves bigint[], wanted text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  lost record;
BEGIN
  SELECT p.bucket, p.move INTO lost FROM unnest(buckets, moves) p(bucket, move)
   WHERE (SELECT g.move_id = p.move AND g.state = wanted FROM bucketshift.guard g WHERE g.bucket = p.bucket COLLATE "C" FOR SHARE) IS NOT TRUE;
  IF FOUND THEN
    RAISE EXCEPTION 'bucket % is no longer % for move %', lost.bucket, wanted, lost.move USING ERRCODE = 'BS100';
  END IF;
END $$;

-- Every write to a target begins here. Only an offer lets a client take a bucket over, so those with one must still be IMPORTING,
-- and stay so. The message tells a move's writes from the application's in the target's stream.
CREATE OR REPLACE FUNCTION bucketshift.importing(move bigint, gen bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM bucketshift.claimed(move, gen);
  PERFORM bucketshift.pin_guards(array_agg(o.bucket), array_agg(o.move_id), 'IMPORTING') FROM bucketshift.offer o WHERE o.move_id = move HAVING count(*) > 0;
  PERFORM pg_logical_emit_message(true, 'bucketshift.move', bucketshift.signed('bucketshift.move', move, move::text));
END $$;

-- Begins the first write after a wave, for a driver that has seen its buckets taken over and leaves them alone from now on.
CREATE OR REPLACE FUNCTION bucketshift.importing_after(move bigint, gen bigint, taken text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM bucketshift.offer o WHERE o.move_id = move AND o.bucket = ANY (taken);
  PERFORM bucketshift.importing(move, gen);
END $$;

-- Fails the whole pipeline unless its batch begins at the checkpoint, so a replay changes nothing.
CREATE OR REPLACE FUNCTION bucketshift.advance(move bigint, from_lsn pg_lsn, from_ordinal bigint, to_lsn pg_lsn, to_ordinal bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  UPDATE bucketshift.checkpoint c SET lsn = to_lsn, ordinal = to_ordinal WHERE c.move_id = move AND c.lsn = from_lsn AND c.ordinal = from_ordinal;
  IF NOT FOUND THEN
    RAISE EXCEPTION 'the batch does not begin at the checkpoint of move %', move USING ERRCODE = 'BS101';
  END IF;
END $$;

-- Records the token of one cutover attempt, which replaces those of earlier attempts. It also copies the source's frozen flags.
CREATE OR REPLACE FUNCTION bucketshift.make_offer(move bigint, gen bigint, n bigint, hash bytea, buckets text[], frozen_ones text[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM bucketshift.offer o WHERE o.move_id = move AND (o.generation, o.try) > (gen, n)) THEN
    RAISE EXCEPTION 'move %: a later try has been made', move USING ERRCODE = 'BS100';
  END IF;
  DELETE FROM bucketshift.offer o WHERE o.move_id = move;
  INSERT INTO bucketshift.offer SELECT b, move, gen, n, hash FROM unnest(buckets) b
    ON CONFLICT (bucket) DO UPDATE SET move_id = move, generation = gen, try = n, token_hash = hash;
  UPDATE bucketshift.guard g SET frozen = g.bucket = ANY (frozen_ones)
   WHERE g.bucket = ANY (buckets) AND g.state = 'IMPORTING' AND g.frozen <> (g.bucket = ANY (frozen_ones));
END $$;

-- Queues for the bucket's lock, and sets idle_in_transaction_session_timeout, so that the server ends this
-- session when the rest of max_pause is spent. So send "BEGIN; SELECT ..." as ONE simple-protocol
-- message, and after it nothing but COMMIT or ROLLBACK. Any other statement restarts that timeout.
-- Of several buckets it takes those that are idle, and waits for none: holding one lock, it would starve behind writers that enter two.
CREATE OR REPLACE FUNCTION bucketshift.stop_writers(buckets text[], max_pause_ms integer) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
  deadline timestamptz := clock_timestamp() + max_pause_ms * interval '1 ms';
BEGIN
  PERFORM set_config('lock_timeout', greatest(1, max_pause_ms / 2)::text, true);
  IF cardinality(buckets) = 1 THEN
    PERFORM pg_advisory_xact_lock(bucketshift.lock_key(buckets[1]));
  ELSE
    buckets := ARRAY(SELECT b FROM unnest(buckets) b WHERE pg_try_advisory_xact_lock(bucketshift.lock_key(b)));
  END IF;
  -- At least 1, because 0 turns the timeout off.
  PERFORM set_config('idle_in_transaction_session_timeout',
    greatest(1, floor(extract(epoch FROM deadline - clock_timestamp()) * 1000))::integer::text, true);
  RETURN buckets;
END $$;

-- Opens the cutover's transaction, whose COMMIT is the only commit point. Returns the buckets that it has stopped.
CREATE OR REPLACE FUNCTION bucketshift.fence(move bigint, gen bigint, buckets text[], target text, secret text, max_pause_ms integer)
RETURNS TABLE (stopped text, is_frozen boolean) LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  changed bigint;
BEGIN
  PERFORM bucketshift.claimed(move, gen);
  IF NOT pg_try_advisory_xact_lock_shared(bucketshift.maintenance_lock()) THEN
    RAISE EXCEPTION 'bucketshift maintain is running' USING ERRCODE = 'lock_not_available';
  END IF;
  IF cardinality(buckets) > (SELECT count(*) FROM bucketshift.mark m
                              WHERE m.bucket = ANY (buckets) AND m.move_id = move AND m.timeline = (SELECT bucketshift.timeline())) THEN
    RAISE EXCEPTION 'a bucket has no intent of this timeline for move %', move USING ERRCODE = 'BS100';
  END IF;
  buckets := bucketshift.stop_writers(buckets, max_pause_ms);
  RETURN QUERY UPDATE bucketshift.guard g SET state = 'MOVED', owner = target, epoch = g.epoch + 1, token = secret
                WHERE g.bucket = ANY (buckets) AND g.state = 'MIGRATING' AND g.move_id = move RETURNING g.bucket COLLATE "default", g.frozen;
  GET DIAGNOSTICS changed = ROW_COUNT;
  IF changed <> cardinality(buckets) THEN
    RAISE EXCEPTION 'a bucket is no longer MIGRATING for move %', move USING ERRCODE = 'BS100';
  END IF;
END $$;
