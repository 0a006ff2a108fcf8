#variable_conflict use_column
DECLARE
  differing bigint := (SELECT count(*) FROM {staged} r JOIN {from} t ON {same} WHERE NOT {equal});
BEGIN
  IF differing > 0 THEN
    RAISE WARNING 'this database has other values for % of the dump''s rows of %, and keeps its own', differing, {name};
  END IF;
  INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE
  SELECT {columns} FROM {staged} r WHERE NOT EXISTS (SELECT FROM {from} t WHERE {same});
  DROP TABLE {staged};
END
