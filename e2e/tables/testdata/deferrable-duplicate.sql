-- A trigger checks a deferrable unique constraint, and the replica role skips triggers.
-- expect: refused seats_place_key
-- == both
CREATE TABLE seats (id int PRIMARY KEY, tenant_id int NOT NULL, place int UNIQUE DEFERRABLE);
-- == source
INSERT INTO seats VALUES (1, 1, 1);
-- == target
INSERT INTO seats VALUES (900, 9, 2);
-- == during
BEGIN;
SELECT bucketshift.enter('1');
UPDATE seats SET place = 2;
COMMIT;
