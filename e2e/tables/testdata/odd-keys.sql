-- Keys that are equal and spelled otherwise, keys whose cast to text is not their output, and a key large enough to be toasted.
-- expect: moved
-- == both
CREATE SCHEMA ext;
CREATE EXTENSION citext SCHEMA ext;
CREATE TABLE spelled (tenant_id int, n numeric, name ext.citext, v int, PRIMARY KEY (n, name));
CREATE TABLE printed (tenant_id int, flag bool, code char(5), at inet, raw bytea, v int, PRIMARY KEY (flag, code, at, raw));
CREATE TABLE long_keys (tenant_id int, k text PRIMARY KEY, v int);
ALTER TABLE long_keys ALTER k SET STORAGE EXTERNAL;
-- == source
INSERT INTO spelled VALUES (1, 1.0, 'Ann', 0), (1, 2.0, 'Bob', 0), (2, 3, 'Cy', 0);
INSERT INTO printed VALUES (1, true, 'a', '10.0.0.1', '\x00', 0), (1, false, '', '10.0.0.0/8', '', 0);
INSERT INTO long_keys SELECT 1, i || repeat('k', 2300), 0 FROM generate_series(1, 3) i;
-- == during
BEGIN;
SELECT bucketshift.enter('1');
UPDATE spelled SET n = 1.00, name = 'ANN' WHERE n = 1;
UPDATE spelled SET v = 1 WHERE n = 2;
UPDATE printed SET v = 1 WHERE flag;
DELETE FROM printed WHERE NOT flag;
UPDATE long_keys SET v = 1 WHERE k LIKE '1%';
DELETE FROM long_keys WHERE k LIKE '2%';
COMMIT;
