-- Until the end of this transaction, lifts what would change the rows or refuse them only for their order or their age.
DECLARE
  tables text[] := ARRAY[{tables}]::text[]; -- in the order in which they are loaded
  key text := {key}; -- NULL for an interval, whose rows have many keys
  -- A copy of a shard's definitions has this table without its row. Its size can be asked for without the right to read it.
  is_shard boolean := coalesce(pg_catalog.pg_relation_size(pg_catalog.to_regclass('bucketshift.shard')) > 0, false);
  change record;
BEGIN
  -- Values of regclass and its kin were printed under the first path. Checks may call functions on the second.
  PERFORM pg_catalog.set_config('search_path', pg_catalog.concat_ws(', ', {search_path},
    pg_catalog.substring(pg_catalog.current_setting('search_path'), '[^ ].*')), true);
  PERFORM set_config(name, '0', true) FROM pg_settings WHERE name = 'transaction_timeout';

  -- On a shard the load is a writer like any other: it passes the guard, and bucketshift's own triggers stay on.
  IF is_shard AND key IS NOT NULL THEN
    BEGIN
      PERFORM bucketshift.enter(key);
    EXCEPTION WHEN SQLSTATE 'BS005' THEN -- the shard has never had the bucket, so no move or cleanup can take these rows for its own
    END;
  END IF;

  -- The last block deletes these rows. So nothing, not even psql --single-transaction, can commit a part of the dump.
  CREATE TEMPORARY TABLE bucketshift_unfinished (n int CONSTRAINT the_dump_was_cut_short UNIQUE INITIALLY DEFERRED) ON COMMIT DROP;
  INSERT INTO pg_temp.bucketshift_unfinished VALUES (1), (1);

  CREATE TEMPORARY TABLE bucketshift_undo (statement text) ON COMMIT DROP;
  FOR change IN
    WITH loaded AS MATERIALIZED (
      SELECT coalesce(p.relid, root) AS rel, min(step) AS first_step, max(step) AS last_step
        FROM unnest(tables) WITH ORDINALITY t(name, step) CROSS JOIN to_regclass(name) root LEFT JOIN pg_partition_tree(root) p ON true GROUP BY 1),
    enabling(state, verb) AS (VALUES ('O', 'ENABLE'), ('A', 'ENABLE ALWAYS'), ('R', 'ENABLE REPLICA'))
    -- Triggers and rules have had their effect where the rows were first written.
    SELECT format('ALTER TABLE ONLY %s DISABLE TRIGGER %I', rel, tgname) AS statement, format('ALTER TABLE ONLY %s %s TRIGGER %I', rel, verb, tgname) AS undo
      FROM loaded JOIN pg_trigger ON tgrelid = rel JOIN enabling ON state = tgenabled::text
     WHERE NOT tgisinternal AND NOT (is_shard AND starts_with(tgname, 'zz_bucketshift_'))
    UNION ALL
    SELECT format('ALTER TABLE ONLY %s DISABLE RULE %I', rel, rulename), format('ALTER TABLE ONLY %s %s RULE %I', rel, verb, rulename)
      FROM loaded JOIN pg_rewrite ON ev_class = rel JOIN enabling ON state = ev_enabled::text WHERE ev_type = '3'
    UNION ALL
    SELECT format('ALTER TABLE ONLY %s NO FORCE ROW LEVEL SECURITY', rel), format('ALTER TABLE ONLY %s FORCE ROW LEVEL SECURITY', rel)
      FROM loaded JOIN pg_class c ON c.oid = rel WHERE relforcerowsecurity AND row_security_active(rel)
    UNION ALL
    -- A foreign key whose parent comes later, as in a cycle, is checked at the end.
    SELECT format('ALTER TABLE %s ALTER CONSTRAINT %I DEFERRABLE', child.rel, conname), format('ALTER TABLE %s ALTER CONSTRAINT %I NOT DEFERRABLE', child.rel, conname)
      FROM loaded child JOIN pg_constraint ON conrelid = child.rel JOIN loaded parent ON parent.rel = confrelid
     WHERE contype = 'f' AND conparentid = 0 AND convalidated AND NOT condeferrable AND parent.last_step > child.first_step
    UNION ALL
    -- Old rows may break a constraint that is NOT VALID.
    SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', rel, conname),
           format('ALTER TABLE %1$s ADD CONSTRAINT %2$I %3$s; COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L',
                  rel, conname, pg_get_constraintdef(k.oid), obj_description(k.oid, 'pg_constraint'))
      FROM loaded JOIN pg_constraint k ON conrelid = rel WHERE NOT convalidated AND conparentid = 0 AND coninhcount = 0
  LOOP
    EXECUTE change.statement;
    INSERT INTO pg_temp.bucketshift_undo VALUES (change.undo);
  END LOOP;
  SET CONSTRAINTS ALL DEFERRED;
END
