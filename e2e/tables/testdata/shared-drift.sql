-- User 7 is someone else on the target, who would become a member of the tenant.
-- expect: refused --allow-shared-drift
-- config: tables."public.users".shared = true
-- == both
CREATE TABLE users (id int PRIMARY KEY, name text);
CREATE TABLE members (tenant_id int, user_id int REFERENCES users, PRIMARY KEY (tenant_id, user_id));
-- == source
INSERT INTO users VALUES (7, 'ours');
INSERT INTO members VALUES (1, 7);
-- == target
INSERT INTO users VALUES (7, 'theirs');
