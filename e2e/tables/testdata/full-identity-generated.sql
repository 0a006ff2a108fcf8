-- On PostgreSQL 18, publishing a table with FULL identity and a generated column can make every UPDATE of it fail.
-- expect: moved
-- == both
CREATE TABLE boxes (id int PRIMARY KEY, tenant_id int NOT NULL, side int, area int GENERATED ALWAYS AS (side * side) STORED);
ALTER TABLE boxes REPLICA IDENTITY FULL;
-- == source
INSERT INTO boxes VALUES (1, 1, 2), (2, 2, 3), (3, 2, 4);
-- == during
BEGIN;
SELECT bucketshift.enter('1'), bucketshift.enter('2');
UPDATE boxes SET side = side + 1;
UPDATE boxes SET tenant_id = 1 WHERE id = 3;
COMMIT;
