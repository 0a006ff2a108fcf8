-- Another bucket's row refers to one of ours. Deleting the old copy would leave it dangling.
-- expect: moved
-- cleanup: refused links
-- == both
CREATE TABLE pages (id int PRIMARY KEY, tenant_id int NOT NULL);
CREATE TABLE links (id int PRIMARY KEY, tenant_id int NOT NULL, page int REFERENCES pages ON DELETE CASCADE);
-- == source
INSERT INTO pages VALUES (1, 1);
INSERT INTO links VALUES (1, 1, 1), (2, 2, 1);
