-- The partitioned table has no key, and each partition has its own, and its own column order.
-- expect: moved
-- == both
CREATE TABLE hits (tenant_id int, id int, day int) PARTITION BY LIST (day);
CREATE TABLE hits_1 PARTITION OF hits (PRIMARY KEY (id)) FOR VALUES IN (1);
CREATE TABLE hits_2 (day int, id int PRIMARY KEY, tenant_id int);
ALTER TABLE hits ATTACH PARTITION hits_2 FOR VALUES IN (2);
-- == source
INSERT INTO hits VALUES (1, 1, 1), (1, 1, 2), (1, 2, 1), (2, 3, 1);
-- == during
BEGIN;
SELECT bucketshift.enter('1');
UPDATE hits SET day = 2 WHERE id = 2;
DELETE FROM hits_2 WHERE id = 1;
COMMIT;
