-- A clash on a second unique index that no later change will end.
-- expect: refused accounts_email_key
-- == both
CREATE TABLE accounts (tenant_id int, id int, email text UNIQUE, PRIMARY KEY (tenant_id, id));
-- == source
INSERT INTO accounts SELECT 1, i, 'u' || i FROM generate_series(1, 300) i;
-- == target
INSERT INTO accounts VALUES (9, 1, 'u77');
