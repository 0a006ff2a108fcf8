-- The target has a constraint that a streamed row breaks.
-- expect: refused stock
-- == both
CREATE TABLE stock (tenant_id int, id int, qty int, PRIMARY KEY (tenant_id, id));
-- == source
INSERT INTO stock VALUES (1, 1, 1);
-- == target
ALTER TABLE stock ADD CHECK (qty >= 0);
-- == during
BEGIN;
SELECT bucketshift.enter('1');
UPDATE stock SET qty = -1;
COMMIT;
