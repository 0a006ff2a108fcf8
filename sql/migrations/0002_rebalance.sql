-- In the catalog: a plan that is being carried out. Its moves are ordinary ones.
CREATE TABLE bucketshift.run (
  id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  state      text NOT NULL DEFAULT 'running' CHECK (state IN ('running', 'paused', 'stopped', 'cancelling', 'done', 'cancelled')),
  drain      text,                              -- the shard that it empties
  options    jsonb NOT NULL,                    -- of each move
  canary     jsonb NOT NULL,                    -- its limits, and its figures once it is judged
  latencies  double precision[] NOT NULL DEFAULT '{}', -- in ms, sampled while the canary moves
  failure    jsonb,                             -- why it is stopped
  created_at timestamptz NOT NULL DEFAULT now(),
  ended_at   timestamptz
);
CREATE UNIQUE INDEX run_one_live ON bucketshift.run ((true)) WHERE ended_at IS NULL;

CREATE TABLE bucketshift.step (
  run_id  bigint NOT NULL REFERENCES bucketshift.run ON DELETE CASCADE,
  n       integer NOT NULL,
  bucket  text COLLATE "C" NOT NULL,
  source  text NOT NULL,
  target  text NOT NULL,
  bytes   bigint NOT NULL,
  rows    bigint NOT NULL,
  state   text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'moving', 'done', 'skipped')),
  move_id bigint,                               -- NULL in a step that is moving: its move may or may not exist
  note    text,                                 -- why it was skipped
  PRIMARY KEY (run_id, n)
);
CREATE INDEX step_state ON bucketshift.step (run_id, state, n);
