-- A rewrite changes every value, keeps the definition, and sends nothing down the stream.
-- expect: moved
-- == both
CREATE TABLE prices (tenant_id int, id int, cents int, PRIMARY KEY (tenant_id, id));
-- == source
INSERT INTO prices VALUES (1, 1, 5), (1, 2, 7), (2, 1, 9);
-- == during
ALTER TABLE prices ALTER cents TYPE int USING cents * 100;
-- == after
DO $$ BEGIN ASSERT (SELECT sum(cents) FROM prices) = 1200; END $$;
