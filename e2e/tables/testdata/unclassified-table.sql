-- A move by column alone would pass its digests and leave these rows behind.
-- expect: refused follows = "public.orders"
-- == both
CREATE TABLE orders (id int PRIMARY KEY, tenant_id int NOT NULL);
CREATE TABLE lines (id int PRIMARY KEY, order_id int REFERENCES orders);
-- == source
INSERT INTO orders VALUES (1, 1);
INSERT INTO lines VALUES (1, 1);
