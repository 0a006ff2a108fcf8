# There is no container engine: the file is validated, and its commands run against local servers.
need_conda docker-compose docker-compose
PGBIN=$PG18 make test-compose
