-- So it is with a deferrable exclusion constraint.
-- expect: refused bookings_span_excl
-- == both
CREATE TABLE bookings (id int PRIMARY KEY, tenant_id int NOT NULL, span int4range, EXCLUDE USING gist (span WITH &&) DEFERRABLE);
-- == source
INSERT INTO bookings VALUES (1, 1, '[1,5)'), (2, 1, '[10,20)');
-- == target
INSERT INTO bookings VALUES (900, 9, '[4,6)');
