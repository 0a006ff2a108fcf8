-- The application lowers a row's version. The change is not applied from its image, so the source must decide.
-- expect: moved
-- config: version_column = "v"
-- == both
CREATE TABLE docs (tenant_id int, id int, v int, body text, PRIMARY KEY (tenant_id, id));
-- == source
INSERT INTO docs VALUES (1, 1, 9, 'new'), (1, 2, NULL, 'none');
-- == during
BEGIN;
SELECT bucketshift.enter('1');
UPDATE docs SET v = 3, body = 'restored';
COMMIT;
