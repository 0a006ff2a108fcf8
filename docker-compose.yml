# The demo against three containers: docker compose up --build --exit-code-from demo
# The same behind the web page:      docker compose up --build web
name: bucketshift

x-shard: &shard
  image: postgres:18
  command: [postgres, -c, wal_level=logical]
  environment:
    POSTGRES_DB: app
    POSTGRES_PASSWORD: &password demo # no server's port is published
  # The demo wants empty databases at every start.
  tmpfs: [/var/lib/postgresql]
  healthcheck:
    # Over TCP: the image first runs a temporary server, on a Unix socket only.
    test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres, --dbname=app]
    interval: 1s
    timeout: 3s
    retries: 60

services:
  s0: *shard
  s1: *shard
  s2: *shard
  demo: &demo
    build: .
    command:
      - demo
      - --server=postgres://postgres@s0:5432/app
      - --server=postgres://postgres@s1:5432/app
      - --server=postgres://postgres@s2:5432/app
    environment:
      PGPASSWORD: *password
    depends_on:
      s0: { condition: service_healthy }
      s1: { condition: service_healthy }
      s2: { condition: service_healthy }
  web:
    <<: *demo
    profiles: [web] # starts only when it is named
    command:
      - demo
      - --web
      - --listen=:8432
      - --server=postgres://postgres@s0:5432/app
      - --server=postgres://postgres@s1:5432/app
      - --server=postgres://postgres@s2:5432/app
    ports: ["127.0.0.1:8432:8432"]
    stop_grace_period: 1m # it checks every key before it ends
