-- The guard's functions for bucket_by = "range" and "hash", in place of values.sql. init fills in what stands in double braces.
-- A bucket's name is its interval. Each shard's guards cover the whole space; only the owner's guard is sure to be current.

DO $$ BEGIN
  IF to_regtype('bucketshift.point') IS NULL THEN
    CREATE DOMAIN bucketshift.point AS {{point type}};
  END IF;
END $$;

-- Where a key lies, once the bucket column has stored it.
CREATE OR REPLACE FUNCTION bucketshift.point_of(key text) RETURNS bucketshift.point
LANGUAGE sql STABLE PARALLEL SAFE
RETURN {{point of key}};

-- One end of a bucket, or NULL if that is open. A name spells dates in ISO style and UTC, so no setting changes the result.
CREATE OR REPLACE FUNCTION bucketshift.end_of(b text, high boolean) RETURNS bucketshift.point
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  part text := coalesce(substring(b FROM '^"(?:[^"]|"")*"'), split_part(b, '..', 1));
BEGIN
  IF high THEN
    part := substr(b, length(part) + 3);
  END IF;
  IF starts_with(part, '"') THEN
    part := replace(substr(part, 2, length(part) - 2), '""', '"');
  END IF;
  RETURN nullif(part, '');
END $$;

-- The space is chosen at the first init, so these tables are empty and nobody waits for them.
DO $$ DECLARE t text; BEGIN
  FOREACH t IN ARRAY ARRAY['guard', 'route'] LOOP
    CONTINUE WHEN to_regclass(format('bucketshift.%s_lo', t)) IS NOT NULL;
    EXECUTE format('ALTER TABLE bucketshift.%1$I
        ADD lo bucketshift.point GENERATED ALWAYS AS (coalesce(bucketshift.end_of(bucket, false), %2$L)) STORED,
        ADD hi bucketshift.point GENERATED ALWAYS AS (bucketshift.end_of(bucket, true)) STORED;
      CREATE UNIQUE INDEX %1$s_lo ON bucketshift.%1$I (lo)', t, {{least}});
  END LOOP;
END $$;

-- The guard that holds a key on this shard. Before init has written any, it names one that is not there.
CREATE OR REPLACE FUNCTION bucketshift.bucket_of(key text) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN coalesce((SELECT x.bucket FROM bucketshift.guard x WHERE x.lo <= bucketshift.point_of(key) ORDER BY x.lo DESC LIMIT 1), '..');
END $$;

-- A guard's ends, as enter records them for enforce's triggers. They are read back the same under any settings.
CREATE OR REPLACE FUNCTION bucketshift.ends_of(lo bucketshift.point, hi bucketshift.point) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN array_remove(ARRAY[{{lo}}, {{hi}}], NULL)::text;

-- The ends of the guard that holds a key.
CREATE OR REPLACE FUNCTION bucketshift.span_of(key text) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN (SELECT bucketshift.ends_of(x.lo, x.hi) FROM bucketshift.guard x WHERE x.lo <= bucketshift.point_of(key) ORDER BY x.lo DESC LIMIT 1);
END $$;

-- As in values.sql, this runs under the CALLER'S search_path: every type, function and operator here must name its schema.
CREATE OR REPLACE FUNCTION bucketshift.enter(bucket text, epoch bigint DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER AS $$
DECLARE
  here bucketshift.point := bucketshift.point_of(enter.bucket);
  b pg_catalog.text;
  open_at pg_catalog.int8;
  seen pg_catalog.text;
  move pg_catalog.int8;
BEGIN
  -- The first look only finds the lock to take. The bucket may be split or merged before that is granted, so the second look is by name.
  -- At READ COMMITTED it then finds nothing, and the search begins again. At the other levels admit raises 40001.
  LOOP
    SELECT x.bucket INTO b FROM bucketshift.guard x WHERE x.lo OPERATOR(pg_catalog.<=) here ORDER BY x.lo DESC LIMIT 1;
    IF b IS NULL AND here IS NOT NULL THEN
      PERFORM bucketshift.refuse('UNKNOWN_BUCKET', '..', NULL);
    END IF;
    IF pg_catalog.pg_advisory_xact_lock_shared(bucketshift.lock_key(b)) IS NOT NULL
       AND pg_catalog.current_setting('transaction_isolation') OPERATOR(pg_catalog.=) 'read committed' THEN
      SELECT x.epoch, CASE WHEN x.epoch OPERATOR(pg_catalog.=) coalesce(enter.epoch, x.epoch) AND NOT x.frozen THEN x.state END, x.move_id
        INTO open_at, seen, move FROM bucketshift.guard x WHERE x.bucket OPERATOR(pg_catalog.=) b;
      CONTINUE WHEN NOT FOUND; -- without a call of admit, which the session would have to compile while it waits
    END IF;
    EXIT WHEN seen OPERATOR(pg_catalog.=) 'ACTIVE';
    IF seen OPERATOR(pg_catalog.=) 'MIGRATING' THEN
      PERFORM pg_catalog.pg_logical_emit_message(true, 'bucketshift.enter', m) FROM bucketshift.enter_message(b, move) m;
      EXIT WHEN FOUND;
    END IF;
    open_at := bucketshift.admit(b, enter.epoch);
    EXIT WHEN open_at IS NOT NULL;
  END LOOP;
  IF pg_catalog.current_setting('bucketshift.entered', true) IS NOT NULL THEN
    SELECT pg_catalog.set_config('bucketshift.entered', bucketshift.ends_of(x.lo, x.hi), true) OPERATOR(pg_catalog.||)
           pg_catalog.set_config('bucketshift.entered_at', pg_catalog.extract('epoch', pg_catalog.statement_timestamp())::pg_catalog.text, true)
      INTO b FROM bucketshift.guard x WHERE x.bucket OPERATOR(pg_catalog.=) b;
  END IF;
  RETURN open_at;
END $$;

------------------------------------------------------------------ only bucketshift calls these

-- A split or a merge: replaces guards that are still as they were read by others over the same keys, and returns their epoch.
-- Called as a statement of its own, it ends on the server whatever becomes of its caller.
CREATE OR REPLACE FUNCTION bucketshift.retile(olds text[], epochs bigint[], moves bigint[], news text[], max_pause_ms integer) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  wait_ms integer := max_pause_ms / 2;
  b text;
  was record;
BEGIN
  -- A merge waits for its second lock while it holds the first. It gives up before a writer that enters both could be failed for the deadlock.
  IF cardinality(olds) > 1 THEN
    wait_ms := least(max_pause_ms, (SELECT setting::integer FROM pg_settings WHERE name = 'deadlock_timeout')) / 4;
  END IF;
  PERFORM set_config('lock_timeout', greatest(1, wait_ms)::text, true);
  FOREACH b IN ARRAY olds LOOP
    PERFORM pg_advisory_xact_lock(bucketshift.lock_key(b));
  END LOOP;
  PERFORM bucketshift.beyond_doubt(olds);
  WITH gone AS (
    DELETE FROM bucketshift.guard g USING unnest(olds, epochs, moves) o(bucket, epoch, move_id)
     WHERE g.bucket = ANY (olds) AND g.bucket = o.bucket COLLATE "C" AND g.epoch = o.epoch AND g.move_id = o.move_id AND g.state = 'ACTIVE' RETURNING g.*)
  SELECT count(*) AS n, bool_or(frozen) AS frozen, bool_or(frozen) = bool_and(frozen) AS alike, max(epoch) + 1 AS epoch, min(owner) AS owner, max(move_id) AS move_id
    INTO was FROM gone;
  IF was.n <> cardinality(olds) OR NOT was.alike THEN
    RAISE EXCEPTION 'bucket % has changed', olds[1] USING ERRCODE = 'BS100';
  END IF;
  INSERT INTO bucketshift.guard SELECT n, 'ACTIVE', was.frozen, was.epoch, was.owner, was.move_id FROM unnest(news) n;
  RETURN was.epoch;
END $$;

-- On a move's target: deletes guards that are still MOVED by the same moves, for others to take their place.
CREATE OR REPLACE FUNCTION bucketshift.drop_tiles(buckets text[], moves bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  dropped bigint;
BEGIN
  DELETE FROM bucketshift.guard g USING unnest(buckets, moves) o(bucket, move_id) WHERE g.bucket = o.bucket COLLATE "C" AND g.move_id = o.move_id AND g.state = 'MOVED';
  GET DIAGNOSTICS dropped = ROW_COUNT;
  IF dropped <> cardinality(buckets) THEN
    RAISE EXCEPTION 'another move has cut the same guards' USING ERRCODE = 'serialization_failure';
  END IF;
END $$;

------------------------------------------------------------------ in the catalog

CREATE OR REPLACE FUNCTION bucketshift.locate(key text) RETURNS TABLE (bucket text, shard text, epoch bigint)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
  SELECT r.bucket, r.shard, r.epoch FROM (SELECT * FROM bucketshift.route x WHERE x.lo <= bucketshift.point_of(key) ORDER BY x.lo DESC LIMIT 1) r
   WHERE r.hi IS NULL OR bucketshift.point_of(key) < r.hi;
END;

-- The routes that share a key with an interval. No two overlap, so the index finds them.
CREATE OR REPLACE FUNCTION bucketshift.routes_over(b text) RETURNS SETOF bucketshift.route
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
  low bucketshift.point := coalesce(bucketshift.end_of(b, false), {{least}});
  high bucketshift.point := bucketshift.end_of(b, true);
BEGIN
  RETURN QUERY SELECT * FROM (SELECT * FROM bucketshift.route WHERE lo < low ORDER BY lo DESC LIMIT 1) r WHERE hi IS NULL OR hi > low;
  IF high IS NULL THEN
    RETURN QUERY SELECT * FROM bucketshift.route WHERE lo >= low ORDER BY lo;
  ELSE
    RETURN QUERY SELECT * FROM bucketshift.route WHERE lo >= low AND lo < high ORDER BY lo;
  END IF;
END $$;

-- A new route takes the place of the older ones that it overlaps, and gives way to a newer one. Writers take turns, so that each sees the others' routes.
CREATE OR REPLACE FUNCTION bucketshift.keep_routes_apart() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  others text[];
  latest bigint;
BEGIN
  IF TG_LEVEL = 'STATEMENT' THEN
    PERFORM pg_advisory_xact_lock(hashtextextended('bucketshift routes', 0));
    RETURN NULL;
  END IF;
  SELECT array_agg(r.bucket), max(r.epoch) INTO others, latest FROM bucketshift.routes_over(NEW.bucket) r WHERE r.bucket <> NEW.bucket;
  IF latest >= NEW.epoch THEN
    RETURN NULL;
  ELSIF others IS NOT NULL THEN
    DELETE FROM bucketshift.route WHERE bucket = ANY (others);
  END IF;
  RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER take_turns BEFORE INSERT OR UPDATE OR DELETE ON bucketshift.route
  FOR EACH STATEMENT EXECUTE FUNCTION bucketshift.keep_routes_apart();
CREATE OR REPLACE TRIGGER keep_apart BEFORE INSERT ON bucketshift.route
  FOR EACH ROW EXECUTE FUNCTION bucketshift.keep_routes_apart();

