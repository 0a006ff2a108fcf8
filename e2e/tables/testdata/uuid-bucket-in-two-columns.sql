-- Tables name the bucket column differently, and the user types the bucket in capitals.
-- expect: moved
-- bucket: A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11
-- config: tables."public.Runs".bucket_column = "tenantId"
-- rows: public.jobs WHERE id < 3
-- rows: public."Runs" WHERE id < 3
-- == both
CREATE DOMAIN tenant AS uuid;
CREATE TABLE jobs (tenant_id tenant, id int, PRIMARY KEY (tenant_id, id));
CREATE TABLE "Runs" ("tenantId" uuid, id int PRIMARY KEY);
-- == source
INSERT INTO jobs VALUES ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 1), (gen_random_uuid(), 3);
INSERT INTO "Runs" SELECT * FROM jobs;
-- == during
BEGIN;
SELECT bucketshift.enter('{A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11}');
INSERT INTO jobs VALUES ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 2);
INSERT INTO "Runs" VALUES ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 2);
COMMIT;
