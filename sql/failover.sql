-- The functions that keep a move safe across a failover. These run with the caller's rights.

-- The server's timeline, which a promotion changes. It is NULL on a standby.
CREATE OR REPLACE FUNCTION bucketshift.timeline() RETURNS bigint
LANGUAGE sql VOLATILE PARALLEL SAFE
RETURN CASE WHEN NOT pg_is_in_recovery() THEN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint END;

-- Whether the server that this one was promoted from may have committed the bucket's cutover.
CREATE OR REPLACE FUNCTION bucketshift.in_doubt(g bucketshift.guard) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
  RETURN g.state = 'MIGRATING' AND EXISTS (
    SELECT FROM bucketshift.mark m WHERE m.bucket = g.bucket AND m.move_id = g.move_id AND m.timeline <> bucketshift.timeline());
END $$;

-- Refuses a bucket that is in doubt. A client sees FROZEN, and so backs off and tries again.
CREATE OR REPLACE FUNCTION bucketshift.refuse_doubt(g bucketshift.guard) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RAISE EXCEPTION USING ERRCODE = 'BS003', MESSAGE = format('bucket %s: FROZEN', g.bucket),
    DETAIL = json_strip_nulls(json_build_object('bucket', g.bucket, 'shard', g.owner, 'epoch', g.epoch, 'in_doubt', true))::text,
    HINT = 'A failover may have lost its cutover. bucketshift recover resolves that.';
END $$;

-- Fails if any of the buckets is in doubt. Every change of a moving bucket's guard calls this first, except those of recover.
CREATE OR REPLACE FUNCTION bucketshift.beyond_doubt(buckets text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM bucketshift.refuse_doubt(g) FROM bucketshift.guard g WHERE g.bucket = ANY (buckets) AND bucketshift.in_doubt(g);
END $$;

-- Records, in bucketshift.mark, that the buckets' cutover may commit on this timeline.
CREATE OR REPLACE FUNCTION bucketshift.set_marks(move bigint, gen bigint, buckets text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM bucketshift.claimed(move, gen), bucketshift.beyond_doubt(buckets);
  INSERT INTO bucketshift.mark AS m
    SELECT g.bucket, move, bucketshift.timeline() FROM bucketshift.guard g WHERE g.bucket = ANY (buckets) AND g.state = 'MIGRATING' AND g.move_id = move
    ON CONFLICT (bucket) DO UPDATE SET move_id = move, timeline = excluded.timeline WHERE m.move_id <> move;
END $$;

-- Takes back a move's intents, but those of the buckets to keep, so that a later promotion leaves nothing in doubt. The lock on the claim waits
-- for an open fence, and a later fence needs a new intent. So a standby that has this has every commit point under the old one.
CREATE OR REPLACE FUNCTION bucketshift.clear_marks(move bigint, keep text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM bucketshift.mark m JOIN bucketshift.guard g USING (bucket, move_id) WHERE m.move_id = move AND g.state = 'MIGRATING') THEN
    PERFORM set_config('synchronous_commit', 'local', true);
    PERFORM FROM bucketshift.claim c WHERE c.move_id = move FOR UPDATE;
    DELETE FROM bucketshift.mark m USING bucketshift.guard g
     WHERE m.move_id = move AND m.timeline = (SELECT bucketshift.timeline()) AND m.bucket NOT IN (SELECT unnest(keep))
       AND g.bucket = m.bucket AND g.move_id = move AND g.state = 'MIGRATING';
  END IF;
END $$;

-- The physical standbys that stream now, and how far each has WAL on disk, which a promotion replays. Without pg_read_all_stats
-- only a slot shows that, and only its name tells a backup from a standby.
CREATE OR REPLACE FUNCTION bucketshift.streaming_standbys() RETURNS TABLE (name text, flushed pg_lsn, slot text)
LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY
    SELECT r.application_name, coalesce(r.flush_lsn, s.restart_lsn), s.slot_name::text
      FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid) LEFT JOIN pg_replication_slots s ON s.active_pid = r.pid
     WHERE a.datid IS NULL AND CASE WHEN r.state IS NULL THEN r.application_name NOT IN ('pg_basebackup', 'pg_receivewal') ELSE r.replay_lsn IS NOT NULL END;
END $$;

-- The physical slots that something has streamed from, and nothing does now. Each may be that of a standby which is down.
-- One that has been invalidated no longer shows how far its standby has come.
CREATE OR REPLACE FUNCTION bucketshift.idle_slots() RETURNS TABLE (name text, flushed pg_lsn, waived boolean)
LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY
    SELECT s.slot_name::text COLLATE "default", s.restart_lsn,
           EXISTS (SELECT FROM bucketshift.slot_waiver w WHERE w.slot = s.slot_name AND (w.restart_lsn = s.restart_lsn OR s.restart_lsn IS NULL))
      FROM pg_replication_slots s WHERE s.slot_type = 'physical' AND NOT s.active AND (s.restart_lsn IS NOT NULL OR s.wal_status = 'lost');
END $$;

-- Records the standbys that stream during a move. It writes only when something has changed, and waits for no standby.
CREATE OR REPLACE FUNCTION bucketshift.note_standbys(move bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  line bigint := bucketshift.timeline();
BEGIN
  PERFORM set_config('synchronous_commit', 'local', true);
  INSERT INTO bucketshift.standby_seen AS old (move_id, timeline, name, copies, slots)
    SELECT move, line, s.name, s.copies, s.slots
      FROM (SELECT name, count(*) AS copies, array_remove(array_agg(slot), NULL) AS slots FROM bucketshift.streaming_standbys() GROUP BY name) s
     WHERE NOT EXISTS (SELECT FROM bucketshift.standby_seen k
                        WHERE k.move_id = move AND k.timeline = line AND k.name = s.name COLLATE "C" AND k.copies >= s.copies AND k.slots @> s.slots)
    ON CONFLICT (move_id, timeline, name) DO UPDATE
      SET slots = ARRAY(SELECT DISTINCT unnest(old.slots || excluded.slots)),
          copies = greatest(old.copies, excluded.copies);
END $$;

-- Records which host of the shard's URL this server is, given those that do not answer. Returns those
-- of them that were primaries before it, and have not answered since. It too writes only when there is news.
CREATE OR REPLACE FUNCTION bucketshift.note_primary(this text, silent text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
  line bigint := bucketshift.timeline();
BEGIN
  PERFORM set_config('synchronous_commit', 'local', true);
  -- After a promotion from a primary that is not on record, a lone host that is silent is taken to be that primary.
  UPDATE bucketshift.primary_seen p SET host = silent[1]
   WHERE cardinality(silent) = 1 AND p.host IN ('', this) AND p.timeline < line AND p.timeline = (SELECT max(timeline) FROM bucketshift.primary_seen);
  INSERT INTO bucketshift.primary_seen
    SELECT line, this WHERE NOT EXISTS (SELECT FROM bucketshift.primary_seen p WHERE p.timeline = line AND p.host = this)
    ON CONFLICT (timeline) DO UPDATE SET host = this;
  DELETE FROM bucketshift.primary_seen p WHERE p.timeline <> line AND p.host <> ALL (silent);
  RETURN ARRAY(SELECT p.host FROM bucketshift.primary_seen p WHERE p.timeline <> line);
END $$;
