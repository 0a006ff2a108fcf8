-- The guard's functions for bucket_by = "value". intervals.sql has the same for ranges and hashes, and guard.sql the rest.
-- bucketshift.canon() is in keys.sql.

CREATE OR REPLACE FUNCTION bucketshift.bucket_of(key text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN bucketshift.canon(key);

-- Spares enforce's triggers a second look at the guard, and is always true.
-- The setting exists once one of them has fired, so other sessions pay nothing.
CREATE OR REPLACE FUNCTION bucketshift.note_entered(b text) RETURNS boolean
LANGUAGE sql VOLATILE
RETURN current_setting('bucketshift.entered', true) IS NULL
    OR set_config('bucketshift.entered', b, true) || set_config('bucketshift.entered_at', extract(epoch FROM statement_timestamp())::text, true) IS NOT NULL;

-- Every writing transaction pays for this, so it admits to an open bucket by itself, at rest or moving, and leaves the rest to admit.
-- It runs under the CALLER'S search_path, since setting one costs the transaction two changes of path:
-- every type, function and operator here must name its schema.
-- VOLATILE, so the read after the lock gets a new snapshot. Not STRICT, so NULL cannot pass silently.
CREATE OR REPLACE FUNCTION bucketshift.enter(bucket text, epoch bigint DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER AS $$
DECLARE
  b pg_catalog.text := bucketshift.canon(enter.bucket);
  open_at pg_catalog.int8;
  seen pg_catalog.text;
  move pg_catalog.int8;
  logged_at pg_catalog.pg_lsn;
BEGIN
  -- Lock first, read second, in two statements. A snapshot taken before the wait would
  -- still show MIGRATING after the cutover, and the write would land on the old copy.
  -- The lock is always taken: it is an expression here only because PERFORM would start an executor.
  IF pg_catalog.pg_advisory_xact_lock_shared(bucketshift.lock_key(b)) IS NOT NULL
     AND pg_catalog.current_setting('transaction_isolation') OPERATOR(pg_catalog.=) 'read committed' THEN
    SELECT x.epoch, x.state, x.move_id INTO open_at, seen, move FROM bucketshift.guard x
     WHERE x.bucket OPERATOR(pg_catalog.=) b AND x.epoch OPERATOR(pg_catalog.=) coalesce(enter.epoch, x.epoch) AND NOT x.frozen;
  END IF;
  IF (seen OPERATOR(pg_catalog.=) 'ACTIVE') IS NOT TRUE THEN
    IF seen OPERATOR(pg_catalog.=) 'MIGRATING' THEN
      SELECT pg_catalog.pg_logical_emit_message(true, 'bucketshift.enter', m) INTO logged_at FROM bucketshift.enter_message(b, move) m;
    END IF;
    IF logged_at IS NULL THEN
      open_at := bucketshift.admit(b, enter.epoch);
      IF open_at IS NULL THEN
        PERFORM bucketshift.refuse('UNKNOWN_BUCKET', b, NULL);
      END IF;
    END IF;
  END IF;
  IF pg_catalog.current_setting('bucketshift.entered', true) IS NOT NULL THEN -- tested here too, which spares most sessions the set-up of the call
    seen := bucketshift.note_entered(b)::pg_catalog.text;
  END IF;
  RETURN open_at;
END $$;

-- In the catalog: the route of a key, if there is one.
CREATE OR REPLACE FUNCTION bucketshift.locate(key text) RETURNS TABLE (bucket text, shard text, epoch bigint)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
  SELECT r.bucket, r.shard, r.epoch FROM bucketshift.route r WHERE r.bucket = bucketshift.canon(key) COLLATE "C";
END;

