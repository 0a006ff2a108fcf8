-- What applications call. Installed again by every init, after the migrations and either values.sql or intervals.sql.

CREATE OR REPLACE FUNCTION bucketshift.lock_key(b text) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashtextextended('bucketshift:' || b COLLATE "C", 0);

CREATE OR REPLACE FUNCTION bucketshift.refuse(what text, b text, g bucketshift.guard) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  detail text := json_strip_nulls(json_build_object('bucket', b, 'shard', g.owner, 'epoch', g.epoch,
                                                    'token', CASE what WHEN 'MOVED' THEN g.token END))::text;
BEGIN
  IF what = 'UNKNOWN_BUCKET' THEN
    RAISE EXCEPTION USING ERRCODE = 'BS005', MESSAGE = format('bucket %s: %s', b, what), DETAIL = detail,
      HINT = 'Another shard may own it. For new tenants, set default_shard in bucketshift.toml, run bucketshift init, '
             'and sign them up on that shard; or first run bucketshift assign BUCKET SHARD.';
  END IF;
  RAISE EXCEPTION USING
    ERRCODE = CASE what WHEN 'STALE_EPOCH' THEN 'BS001' WHEN 'MOVED' THEN 'BS002' WHEN 'FROZEN' THEN 'BS003'
                        WHEN 'IMPORTING' THEN 'BS004' ELSE 'BS005' END,
    MESSAGE = format('bucket %s: %s', b, what), DETAIL = detail;
END $$;

CREATE OR REPLACE FUNCTION bucketshift.maintenance_lock() RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashtextextended('bucketshift maintenance' COLLATE "C", 0);

-- Whether a guard trigger lets a write into a copy that the shard does not own: only that of a migration under "bucketshift maintain".
CREATE OR REPLACE FUNCTION bucketshift.maintained(g bucketshift.guard) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  key text := current_setting('bucketshift.maintenance', true);
BEGIN
  IF coalesce(key, '') = '' OR pg_trigger_depth() = 0 THEN
    RETURN false;
  END IF;
  RETURN EXISTS (SELECT FROM bucketshift.maintenance m WHERE m.key_hash = sha256(convert_to(key, 'UTF8')))
     AND (g.state = 'IMPORTING' OR EXISTS (SELECT FROM bucketshift.old_copy o WHERE o.bucket = g.bucket))
     AND NOT pg_try_advisory_xact_lock_shared(bucketshift.maintenance_lock());
END $$;

-- The content of one of our logical messages. Any role may emit a message, so a stream obeys only those that end in a hash of
-- the shard's secret. The hash covers the transaction's id, so a message that was seen is of no use in another transaction.
-- Without a secret there is no hash. decoder/signature.go does the same in Go.
CREATE OR REPLACE FUNCTION bucketshift.signed_with(secret bytea, prefix text, move bigint, content text) RETURNS bytea
LANGUAGE sql STABLE
RETURN convert_to(concat_ws(' ', content,
  encode(substr(sha256(convert_to(concat_ws(' ', content, prefix, move, pg_current_xact_id()::xid, ''), 'UTF8') || secret), 1, 16), 'hex')), 'UTF8');

-- The same, with the shard's secret. It has only its caller's rights, and its callers have set the search_path.
-- The test of only_row offers an index: where enable_seqscan is off, a plan without one would be compiled for every call.
CREATE OR REPLACE FUNCTION bucketshift.signed(prefix text, move bigint, content text) RETURNS bytea
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
  RETURN bucketshift.signed_with((SELECT s.secret FROM bucketshift.signing s WHERE s.only_row AND move > s.after_move), prefix, move, content);
END $$;

-- Spares the writers of moving buckets a look at the intents and the throttles, while no bucket is in doubt and no move is throttled.
-- Only a promotion brings doubt, and a promoted standby has another start time. So the answer lapses by itself, and no intent has to
-- keep it up. A throttle that races with this may be missed until it is renewed.
CREATE OR REPLACE FUNCTION bucketshift.review_hindrances() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  since timestamptz := pg_postmaster_start_time();
BEGIN
  IF EXISTS (SELECT FROM bucketshift.throttle t WHERE t.until > clock_timestamp()) THEN
    since := NULL;
  ELSIF EXISTS (SELECT FROM bucketshift.signing s WHERE s.unhindered_since = since)
     OR EXISTS (SELECT FROM bucketshift.guard g WHERE g.state = 'MIGRATING' AND bucketshift.in_doubt(g)) THEN
    RETURN;
  END IF;
  UPDATE bucketshift.signing s SET unhindered_since = since WHERE s.unhindered_since IS DISTINCT FROM since;
END $$;

-- The message that enter emits for a moving bucket. There is no row if the bucket may be in doubt or throttled, which admit decides.
-- The planner inlines this. It has only its caller's rights.
CREATE OR REPLACE FUNCTION bucketshift.enter_message(b text, move bigint) RETURNS SETOF bytea
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT bucketshift.signed_with(s.secret, 'bucketshift.enter', move, b) FROM bucketshift.signing s
   WHERE s.only_row AND move > s.after_move AND s.unhindered_since = pg_postmaster_start_time();
END;

-- All of enter but its lock, which the caller holds. It has only its caller's rights, and returns NULL if there is no such guard.
CREATE OR REPLACE FUNCTION bucketshift.admit(b text, epoch bigint) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  g bucketshift.guard;
  delay integer;
BEGIN
  IF b IS NULL THEN
    RAISE EXCEPTION 'bucket is null' USING ERRCODE = 'null_value_not_allowed';
  END IF;
  FOR attempt IN 1..2 LOOP
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
      -- The snapshot is older than the lock here. FOR SHARE raises 40001 if the row has changed since.
      SELECT * INTO g FROM bucketshift.guard x WHERE x.bucket = b FOR SHARE;
    ELSE
      SELECT * INTO g FROM bucketshift.guard x WHERE x.bucket = b;
    END IF;
    EXIT WHEN FOUND OR attempt = 2;
    -- Adopt, then read again: the row that won may say MOVED. The lock on the
    -- shard's row makes a change of the default shard wait for this transaction.
    INSERT INTO bucketshift.guard (bucket, state, owner)
      SELECT b, 'ACTIVE', s.name FROM bucketshift.shard s WHERE s.is_default FOR SHARE
      ON CONFLICT DO NOTHING;
  END LOOP;
  IF g.state IS NULL THEN RETURN NULL;
  ELSIF g.state IN ('MOVED', 'IMPORTING') THEN PERFORM bucketshift.refuse(g.state, b, g) WHERE NOT bucketshift.maintained(g);
  ELSIF g.state = 'MIGRATING' AND bucketshift.in_doubt(g) THEN PERFORM bucketshift.refuse_doubt(g);
  ELSIF g.frozen THEN PERFORM bucketshift.refuse('FROZEN', b, g);
  ELSIF admit.epoch <> g.epoch THEN PERFORM bucketshift.refuse('STALE_EPOCH', b, g);
  ELSIF g.state = 'MIGRATING' THEN
    SELECT t.delay_ms INTO delay FROM bucketshift.throttle t WHERE t.move_id = g.move_id AND t.until > clock_timestamp();
    -- Once a transaction: "enforce on" comes here for every row.
    IF FOUND AND current_setting('bucketshift.delayed', true) IS DISTINCT FROM 'on' THEN
      PERFORM set_config('bucketshift.delayed', 'on', true), pg_sleep(delay / 1000.0);
    END IF;
    PERFORM pg_logical_emit_message(true, 'bucketshift.enter', bucketshift.signed('bucketshift.enter', g.move_id, b));
  END IF;
  RETURN g.epoch;
END $$;

-- All of enter_read but its shortcut. It has only its caller's rights.
-- Never adopts: it must work on a standby. On the default shard an unseen bucket is simply empty.
CREATE OR REPLACE FUNCTION bucketshift.admit_read(b text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  g bucketshift.guard;
BEGIN
  IF b IS NULL THEN
    RAISE EXCEPTION 'bucket is null' USING ERRCODE = 'null_value_not_allowed';
  END IF;
  SELECT * INTO g FROM bucketshift.guard x WHERE x.bucket = b;
  IF NOT FOUND AND NOT EXISTS (SELECT FROM bucketshift.shard WHERE is_default) THEN
    PERFORM bucketshift.refuse('UNKNOWN_BUCKET', b, g);
  ELSIF g.state IN ('MOVED', 'IMPORTING') THEN
    PERFORM bucketshift.refuse(g.state, b, g) WHERE NOT bucketshift.maintained(g);
  ELSIF g.state = 'MIGRATING' AND bucketshift.in_doubt(g) THEN
    PERFORM bucketshift.refuse_doubt(g);
  END IF;
END $$;

-- The proxy calls this before every lone read, so it admits to a bucket at rest by itself.
-- Like enter it runs under the CALLER'S search_path: every type, function and operator here must name its schema.
CREATE OR REPLACE FUNCTION bucketshift.enter_read(bucket text) RETURNS void
LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
DECLARE
  b pg_catalog.text := bucketshift.bucket_of(enter_read.bucket);
  seen pg_catalog.text;
BEGIN
  SELECT x.state INTO seen FROM bucketshift.guard x WHERE x.bucket OPERATOR(pg_catalog.=) b;
  IF (seen OPERATOR(pg_catalog.=) 'ACTIVE') IS NOT TRUE THEN
    PERFORM bucketshift.admit_read(b);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION bucketshift.owns(bucket text) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN coalesce(
    (SELECT g.state = 'ACTIVE' OR g.state = 'MIGRATING' AND NOT bucketshift.in_doubt(g) FROM bucketshift.guard g WHERE g.bucket = bucketshift.bucket_of(owns.bucket)),
    (SELECT s.is_default FROM bucketshift.shard s));
END $$;

-- Makes this shard the owner of those of the buckets that the token is good for. It has only its caller's rights.
-- Without jit = off, the cost that a forbidden scan is given makes a client compile the plan, for up to a second.
CREATE OR REPLACE FUNCTION bucketshift.accept(buckets text[], secret text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  taken text[];
  moves bigint[];
BEGIN
  IF current_setting('synchronous_commit') IN ('off', 'local', 'remote_write') THEN
    PERFORM set_config('synchronous_commit', 'on', true);
  END IF;
  WITH changed AS (
    UPDATE bucketshift.guard x
       SET state = 'ACTIVE', epoch = x.epoch + 1, owner = (SELECT name FROM bucketshift.shard)
     WHERE x.bucket = ANY (buckets) AND x.state = 'IMPORTING' AND (
       SELECT true FROM bucketshift.offer o -- locked, so that recover either waits for this or has withdrawn the offer
        WHERE o.bucket = x.bucket AND o.move_id = x.move_id AND o.token_hash = sha256(convert_to(secret, 'UTF8')) FOR SHARE)
    RETURNING x.bucket, x.move_id)
  SELECT array_agg(bucket), array_agg(move_id) INTO taken, moves FROM changed;
  -- What follows in the stream is the new owner's to write.
  PERFORM pg_logical_emit_message(true, 'bucketshift.take_over', bucketshift.signed('bucketshift.take_over', t.move, t.b))
     FROM unnest(taken, moves) t(b, move);
END $$;

-- The epoch at which this shard owns a bucket, or its refusal. It has only its caller's rights.
CREATE OR REPLACE FUNCTION bucketshift.owned_at(b text) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  g bucketshift.guard;
BEGIN
  SELECT * INTO g FROM bucketshift.guard x WHERE x.bucket = b;
  IF NOT FOUND THEN PERFORM bucketshift.refuse('UNKNOWN_BUCKET', b, g);
  ELSIF g.state IN ('MOVED', 'IMPORTING') THEN PERFORM bucketshift.refuse(g.state, b, g);
  END IF;
  RETURN g.epoch;
END $$;

-- Finishes a cutover. Only a source that has committed MOVED shows the token, so
-- holding it proves that the old owner has let go. Returns the epoch; safe to repeat.
CREATE OR REPLACE FUNCTION bucketshift.take_over(bucket text, token text) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM bucketshift.accept(ARRAY[bucketshift.bucket_of(take_over.bucket)], take_over.token);
  RETURN bucketshift.owned_at(bucketshift.bucket_of(take_over.bucket));
END $$;

-- Tells clients that a route has changed. The payload is the bucket, or empty if that is too long.
CREATE OR REPLACE FUNCTION bucketshift.announce_route() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM pg_notify('bucketshift_route', CASE WHEN octet_length(NEW.bucket) < 4000 THEN NEW.bucket ELSE '' END);
  RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER announce AFTER INSERT OR UPDATE ON bucketshift.route
  FOR EACH ROW EXECUTE FUNCTION bucketshift.announce_route();
