-- Checks the foreign keys, restores what the first block has lifted, and advances the sequences.
DECLARE
  -- A name, a table and a column that it fills, last_value, is_called and the increment.
  sequences text[] := ARRAY[{sequences}]::text[];
  dumped text[];
  undo text;
  ours record;
  issued numeric;
  reached numeric;
BEGIN
  DELETE FROM pg_temp.bucketshift_unfinished;
  SET CONSTRAINTS ALL IMMEDIATE;
  FOR undo IN SELECT statement FROM pg_temp.bucketshift_undo LOOP
    EXECUTE undo;
  END LOOP;

  -- These come last, since no rollback undoes setval. A sequence keeps its own increment and remainder, and never goes back.
  FOREACH dumped SLICE 1 IN ARRAY coalesce(nullif(sequences, '{}'), '{{NULL}}') LOOP
    FOR ours IN
      SELECT seqrelid::regclass AS name, seqincrement AS step, seqmin, seqmax FROM pg_sequence
       WHERE sign(seqincrement) = sign(dumped[6]::bigint) AND seqrelid IN (to_regclass(dumped[1]), (
         SELECT pg_get_serial_sequence(dumped[2], attname)::regclass FROM pg_attribute WHERE attrelid = to_regclass(nullif(dumped[2], '')) AND attname = dumped[3]::name))
    LOOP
      EXECUTE format('SELECT last_value::numeric - CASE WHEN is_called THEN 0 ELSE $1 END FROM %s', ours.name) INTO issued USING ours.step;
      reached := dumped[4]::numeric - CASE WHEN dumped[5]::boolean THEN 0 ELSE sign(ours.step::numeric) END;
      reached := issued + div(reached - issued, ours.step) * ours.step;
      CONTINUE WHEN (reached - issued) * ours.step <= 0;
      IF reached BETWEEN ours.seqmin AND ours.seqmax THEN
        PERFORM setval(ours.name, reached::bigint);
      ELSE
        RAISE WARNING 'sequence % cannot reach the dump''s value, %, and may issue a value that a row has', ours.name, dumped[4];
      END IF;
    END LOOP;
  END LOOP;
END
