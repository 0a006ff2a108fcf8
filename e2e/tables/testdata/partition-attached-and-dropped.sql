-- Attaching, detaching and truncating partitions adds and removes rows with no row in the stream.
-- expect: moved
-- == both
CREATE TABLE logs (tenant_id int, day int, PRIMARY KEY (tenant_id, day)) PARTITION BY LIST (day);
CREATE TABLE logs_1 PARTITION OF logs FOR VALUES IN (1);
CREATE TABLE logs_2 PARTITION OF logs FOR VALUES IN (2);
CREATE TABLE logs_4 PARTITION OF logs FOR VALUES IN (4);
-- == source
INSERT INTO logs VALUES (1, 1), (1, 2), (1, 4), (2, 4);
-- == target
CREATE TABLE logs_3 PARTITION OF logs FOR VALUES IN (3);
INSERT INTO logs VALUES (9, 1), (9, 2);
-- == during
BEGIN;
SELECT bucketshift.enter('1');
DROP TABLE logs_1;
TRUNCATE logs_2;
CREATE TABLE logs_3 (day int NOT NULL, tenant_id int NOT NULL);
INSERT INTO logs_3 VALUES (3, 1);
ALTER TABLE logs ATTACH PARTITION logs_3 FOR VALUES IN (3);
COMMIT;
-- == after
DO $$ BEGIN ASSERT (SELECT array_agg(day ORDER BY day) FROM logs WHERE tenant_id = 1) = '{3,4}'; END $$;
