-- On a move's target: the expression by which each table's rows were placed in buckets, as of the latest attempt.
ALTER TABLE bucketshift.checkpoint ADD placement jsonb;

-- It has a row once an old copy has been deleted here. From then on, triggers refuse new rows of the buckets that have left.
CREATE TABLE bucketshift.vacated (only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row));
INSERT INTO bucketshift.vacated SELECT WHERE EXISTS (
  SELECT FROM bucketshift.guard g WHERE state = 'MOVED' AND move_id > 0 AND NOT EXISTS (SELECT FROM bucketshift.old_copy o WHERE o.bucket = g.bucket));

-- In the catalog: a bucket's rows on a shard that does not own them. It follows the shards' old_copy, as route follows their guards.
-- A move with the same bucket and group has left the copy. There is none for one that recover has closed, or that was cut out of another.
CREATE TABLE bucketshift.copy (
  bucket      text COLLATE "C",
  group_id    bigint,           -- move_id in the shard's old_copy
  shard       text NOT NULL,
  peer        text NOT NULL,    -- the owner, when the copy was listed
  rows        bigint NOT NULL,
  cutover_at  timestamptz,      -- keep_source counts from then; NULL if a cancel has kept the copy
  failure     jsonb,            -- why its cleanup was refused
  driver      text,             -- these four are its cleanup's
  driver_pid  integer,
  heartbeat   timestamptz,
  waiting_for text,
  PRIMARY KEY (bucket, group_id)
);
CREATE INDEX copy_due ON bucketshift.copy (cutover_at);
-- A copy that a cancel had kept is gone once a later move has brought the bucket to that shard.
INSERT INTO bucketshift.copy (bucket, group_id, shard, peer, rows, cutover_at, failure)
  SELECT bucket, group_id, CASE phase WHEN 'moved' THEN source ELSE target END, CASE phase WHEN 'moved' THEN target ELSE source END,
         coalesce((progress ->> 'rows_total')::bigint, 0), cutover_at, failure
    FROM bucketshift.move m
   WHERE NOT live AND (phase = 'moved' OR phase = 'cancelled' AND progress ? 'copy_kept' AND NOT EXISTS (
     SELECT FROM bucketshift.move later WHERE later.bucket = m.bucket AND later.target = m.target AND later.group_id > m.group_id AND later.cutover_at IS NOT NULL))
  ON CONFLICT DO NOTHING;
UPDATE bucketshift.move SET failure = NULL WHERE phase = 'moved' AND NOT live AND failure IS NOT NULL;
UPDATE bucketshift.move SET progress = progress - '{copy_kept,cut}'::text[] WHERE progress ?| '{copy_kept,cut}';
ALTER TABLE bucketshift.move DROP driver, DROP driver_pid;
DROP INDEX bucketshift.move_kept, bucketshift.move_bucket;
-- With an index on each column alone, a catalog that has yet to be analyzed would read a whole group to find the move of each copy.
CREATE INDEX move_key ON bucketshift.move (bucket, group_id);

-- The physical slots that a standby has streamed from, so that a standby which has gone is not waited for under two names.
ALTER TABLE bucketshift.standby_seen ADD COLUMN slots text[] NOT NULL DEFAULT '{}';
DROP FUNCTION IF EXISTS bucketshift.streaming_standbys(); -- it gets another column

-- Idle physical slots that nothing waits for, such as a backup's. A waiver lapses when its slot is used again.
CREATE TABLE bucketshift.slot_waiver (
  slot        text COLLATE "C" PRIMARY KEY,
  restart_lsn pg_lsn
);

-- Which host of the shard's URL was the primary on a timeline, or '' if that is not known. The row of an
-- earlier timeline stays until its host answers again: until then the host is a failed primary, and no standby.
CREATE TABLE bucketshift.primary_seen (
  timeline bigint PRIMARY KEY,
  host     text COLLATE "C" NOT NULL
);
INSERT INTO bucketshift.primary_seen VALUES (('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint, '');

-- On a shard that subscribes, a row for each home. The histories are those of both servers when the copy was last known to equal
-- its home. A subscription does not notice a failover or a restore of either end, so under any other history the copy may be wrong.
CREATE TABLE bucketshift.home_copy (
  home text PRIMARY KEY,
  home_history text,
  own_history text,
  retired boolean NOT NULL DEFAULT false -- drain has ended the subscription
);

-- The rows of home tables that a repair has deleted or overwritten on this shard. It may have had their only copy.
CREATE TABLE bucketshift.home_replaced (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  replaced_at timestamptz NOT NULL DEFAULT now(),
  table_name text NOT NULL,
  deleted boolean NOT NULL, -- the home has no row with its key
  old_row json NOT NULL
);

-- What version 2 stored takes the form that the program writes today.

-- Its target kept the token itself. Any try of a newer driver outranks this offer.
INSERT INTO bucketshift.offer (bucket, move_id, generation, try, token_hash)
  SELECT bucket, move_id, 0, 0, sha256(convert_to(token, 'UTF8')) FROM bucketshift.guard WHERE state = 'IMPORTING' AND token IS NOT NULL
  ON CONFLICT DO NOTHING;
UPDATE bucketshift.guard SET token = NULL WHERE state = 'IMPORTING' AND token IS NOT NULL;

-- It had no slot on the target, which is as if that slot had been lost: nothing shows who else has written to the copy.
UPDATE bucketshift.checkpoint SET watched = '0/1', watch_gap = true
 WHERE lineage = '' AND move_id NOT IN (SELECT move_id FROM bucketshift.guard WHERE state = 'ACTIVE');

-- Its drivers begin each write with one of these, so one that is still running can change nothing.
DROP FUNCTION bucketshift.hold(text, bigint, bigint), bucketshift.hold_guard(text, bigint, text);

-- On each shard, the sequences that init --interleave-sequences has altered. A step alone does not tell whether it keeps
-- shards apart, or is the size of the block of ids that the application takes for each nextval.
CREATE TABLE bucketshift.interleaved (
  sequence text PRIMARY KEY,
  shards   integer NOT NULL,
  step     bigint NOT NULL, -- the row counts only while the sequence still has this step
  bound    bigint           -- if it kept its step and got a range of its own: the value that no shard's range may pass
);

-- Any role may emit a logical message, so ours are signed: see bucketshift.signed. One row.
CREATE TABLE bucketshift.signing (
  only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
  secret     bytea NOT NULL,
  after_move bigint NOT NULL,         -- moves up to this one have begun unsigned, and their slots may still hold such messages
  unhindered_since timestamptz        -- see bucketshift.review_hindrances
);
INSERT INTO bucketshift.signing (secret, after_move)
  SELECT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()), coalesce(max(move_id), 0) FROM bucketshift.claim;
ANALYZE bucketshift.signing; -- autovacuum never would, and the guard would then read its one row through the index

-- A rebalance is a label on its moves, which say how its steps stand. A step stores an outcome only where it has had no move.
UPDATE bucketshift.step s SET move_id = (SELECT id FROM bucketshift.move m WHERE live AND (m.bucket, m.target) = (s.bucket, s.target))
 WHERE state = 'moving' AND move_id IS NULL;
UPDATE bucketshift.move m SET options = options || jsonb_build_object('run', run_id) FROM bucketshift.step WHERE m.id = move_id;
UPDATE bucketshift.step SET state = 'pending' WHERE state = 'moving';
ALTER TABLE bucketshift.step DROP move_id;
UPDATE bucketshift.run SET seen = NULL;

-- Where a bucket is whole tables: a hash of their guard triggers' versions. While it holds, nothing has written to the copy.
ALTER TABLE bucketshift.old_copy ADD triggers text NOT NULL DEFAULT '';

-- A receipt for each shared row that a move has found or made equal on this shard and on its peer. While the row here still
-- has this hash or this xmin, it holds nothing that the peer has not had, and may be overwritten or deleted.
CREATE TABLE bucketshift.shared_row (
  relation     text COLLATE "C",
  name         text COLLATE "C",  -- its key as the text of an array, or without a key its hash
  peer         text COLLATE "C",
  hash         bigint NOT NULL,
  written      xid NOT NULL,      -- its xmin here
  peer_written xid NOT NULL,      -- and on the peer
  moves        bigint[] NOT NULL, -- those that have carried it, if it is an owned row
  PRIMARY KEY (relation, name, peer)
);

-- Beside a move's old copies: the expression by which each table's rows were placed in buckets when they were left.
CREATE TABLE bucketshift.old_placement (
  move_id bigint PRIMARY KEY,
  tables  jsonb NOT NULL
);
