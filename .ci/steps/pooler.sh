need_apt pgbouncer pgbouncer
make test-pooler
