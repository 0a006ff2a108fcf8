-- A deploy adds a table during the move, on the target first. The publication does not have it.
-- expect: moved
-- == both
CREATE TABLE notes (tenant_id int, id int, PRIMARY KEY (tenant_id, id));
-- == source
INSERT INTO notes VALUES (1, 1), (2, 1);
-- == target
CREATE TABLE tags (tenant_id int, id int, PRIMARY KEY (tenant_id, id));
-- == during
BEGIN;
SELECT bucketshift.enter('1');
CREATE TABLE tags (tenant_id int, id int, PRIMARY KEY (tenant_id, id));
INSERT INTO tags VALUES (1, 1);
COMMIT;
