-- A row goes to another bucket while an untouched row of this one still refers to it.
-- expect: refused projects
-- == both
CREATE TABLE projects (id int PRIMARY KEY, tenant_id int NOT NULL);
CREATE TABLE tasks (id int PRIMARY KEY, tenant_id int NOT NULL, project int REFERENCES projects);
-- == source
INSERT INTO projects VALUES (1, 1), (2, 2);
INSERT INTO tasks VALUES (1, 1, 1);
-- == during
BEGIN;
SELECT bucketshift.enter('1'), bucketshift.enter('2');
UPDATE projects SET tenant_id = 2 WHERE id = 1;
COMMIT;
