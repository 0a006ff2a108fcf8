-- With the flag the move goes on, and the shared row stays as the target has it.
-- expect: moved
-- flags: --allow-shared-drift
-- config: tables."public.users".shared = true
-- == both
CREATE TABLE users (id int PRIMARY KEY, name text);
CREATE TABLE members (tenant_id int, user_id int REFERENCES users, PRIMARY KEY (tenant_id, user_id));
-- == source
INSERT INTO users VALUES (7, 'ours');
INSERT INTO members VALUES (1, 7);
-- == target
INSERT INTO users VALUES (7, 'theirs');
