TEST_ALL += test-apps
TAGS     += apps schemas

.PHONY: test-apps test-schemas

CLIENTS := e2e/apps/testdata/clients

# Needs pgbouncer, pg_partman, pg_cron, PostGIS, Node with npm, Ruby with Rails' ActiveRecord and ActiveStorage, a JDK with $JDBC_JAR (by default Debian's),
# and psycopg 3, psycopg2, Django and SQLAlchemy for $PYTHON (by default /usr/bin/python3).
test-apps: postgres $(CLIENTS)/node_modules/.prisma
	$(GOTEST) -tags apps -run 'Clients|PgBouncer|Rails|Partman|CronJobs' ./e2e/apps

# Prisma would download its program for migrations, which generate does not use, and report that it has run.
$(CLIENTS)/node_modules/.prisma: $(CLIENTS)/package-lock.json $(CLIENTS)/schema.prisma
	cd $(CLIENTS) && npm ci --ignore-scripts --no-audit --no-fund && \
		PRISMA_SCHEMA_ENGINE_BINARY=/usr/bin/false CHECKPOINT_DISABLE=1 node_modules/.bin/prisma generate --no-hints

# Takes schemas of your own through a tenant's life: make test-schemas SCHEMAS=DIR. See docs/internals/testing.md.
test-schemas: postgres
	SCHEMAS='$(abspath $(SCHEMAS))' $(GOTEST) -v -tags schemas -run TestSchemas ./e2e/apps
