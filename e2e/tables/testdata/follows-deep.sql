-- Tables without a bucket column belong to the bucket of the row they name. A parent that enters
-- or leaves takes its descendants, of which the stream says nothing.
-- expect: moved
-- config: tables."public.lines".follows = "public.orders"
-- config: tables."public.marks".follows = "lines"
-- rows: public.lines WHERE order_id IN (SELECT id FROM orders WHERE tenant_id = 1)
-- rows: public.marks WHERE line_id IN (SELECT l.id FROM lines l JOIN orders o ON o.id = order_id WHERE tenant_id = 1)
-- == both
CREATE TABLE orders (id int PRIMARY KEY, tenant_id int NOT NULL);
CREATE TABLE lines (id int PRIMARY KEY, order_id int REFERENCES orders ON DELETE CASCADE ON UPDATE CASCADE DEFERRABLE, qty int);
CREATE TABLE marks (id int PRIMARY KEY, line_id int NOT NULL REFERENCES lines ON DELETE CASCADE);
-- == source
INSERT INTO orders VALUES (1, 1), (2, 1), (3, 1), (4, 1), (5, 2), (6, 2);
INSERT INTO lines SELECT o * 10 + n, o, 0 FROM generate_series(1, 6) o, generate_series(1, 2) n;
INSERT INTO lines VALUES (99, NULL, 0);
INSERT INTO marks SELECT id, id FROM lines;
-- == target
INSERT INTO orders VALUES (900, 9);
INSERT INTO lines VALUES (61, 900, 9);
INSERT INTO marks VALUES (61, 61);
-- == during
BEGIN;
SELECT bucketshift.enter('1'), bucketshift.enter('2');
UPDATE orders SET tenant_id = 2 WHERE id = 1;
UPDATE orders SET tenant_id = 1 WHERE id = 5;
DELETE FROM orders WHERE id = 2;
UPDATE orders SET id = 30 WHERE id = 3;
UPDATE lines SET order_id = 6 WHERE id = 41;
UPDATE lines SET order_id = 4 WHERE id IN (62, 99);
SET CONSTRAINTS ALL DEFERRED;
INSERT INTO lines VALUES (71, 7, 1);
INSERT INTO orders VALUES (7, 1);
COMMIT;
BEGIN;
SELECT bucketshift.enter('2');
UPDATE lines SET qty = 2 WHERE id IN (11, 61);
DELETE FROM marks WHERE id = 61;
COMMIT;
-- == after
DO $$ BEGIN
  ASSERT (SELECT array_agg(id ORDER BY id) FROM marks) = '{31,32,42,51,52,61,62,99}', 'marks';
END $$;
