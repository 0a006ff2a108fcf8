TEST_ALL += test-pooler
TAGS     += pooler

# Needs pgbouncer.
.PHONY: test-pooler
test-pooler: postgres
	$(GOTEST) -tags pooler -run PgBouncer ./client
