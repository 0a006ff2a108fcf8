-- A follower may name its parent by a unique column that is not the key, and that column may change.
-- expect: moved
-- config: tables."public.aliases".follows = "public.hosts"
-- rows: public.aliases WHERE host IN (SELECT name FROM hosts WHERE tenant_id = 1)
-- == both
CREATE TABLE hosts (tenant_id int, id int, name text UNIQUE, PRIMARY KEY (tenant_id, id));
CREATE TABLE aliases (alias text PRIMARY KEY, host text REFERENCES hosts (name) ON UPDATE CASCADE);
-- == source
INSERT INTO hosts VALUES (1, 1, 'a'), (1, 2, 'b'), (1, 3, NULL), (2, 1, 'c');
INSERT INTO aliases VALUES ('a1', 'a'), ('b1', 'b'), ('c1', 'c');
-- == during
BEGIN;
SELECT bucketshift.enter('1'), bucketshift.enter('2');
UPDATE hosts SET name = 'spare' WHERE name = 'a';
UPDATE hosts SET name = 'a' WHERE name = 'b';
UPDATE hosts SET name = 'b' WHERE name = 'spare';
UPDATE hosts SET tenant_id = 1, id = 4 WHERE name = 'c';
COMMIT;
-- == after
DO $$ BEGIN ASSERT (SELECT string_agg(alias || host, ' ' ORDER BY alias) FROM aliases) = 'a1b b1a c1c'; END $$;
