# PGBIN picks the PostgreSQL programs; PGBIN_TARGET picks others for the targets of moves in tests.
GO      ?= go
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
# Never cached: most tests run a binary and servers, whose changes go test cannot see.
GOTEST   = $(GO) test -count=1 -timeout 20m $(TESTFLAGS)

# A file in mk/ adds its test target to TEST_ALL, and the build tag of those tests to TAGS.
TEST_ALL :=
TAGS     := testhooks

.PHONY: build demo test test-long test-versions test-race test-all lint vet postgres clean

build:
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/bucketshift ./cmd/bucketshift

demo: build postgres
	bin/bucketshift demo

# The matrices: every fault at every step, every kind of table. test-long also runs every section of the benchmark, which is a module of its own.
LONG := $(addprefix ./e2e/,crash engine tables harm apps group pace failover home replicas cross whole)

# These two need only Go and PostgreSQL, and together run every test that has no build tag.
test: postgres
	$(GOTEST) $(filter-out $(shell $(GO) list $(LONG)),$(shell $(GO) list ./...))

test-long: postgres
	$(GOTEST) $(LONG)
	cd bench && $(GOTEST) ./...

test-versions: postgres
	MAKE='$(MAKE)' GOTEST='$(GOTEST)' bash scripts/test-versions.sh

test-race: postgres
	$(GOTEST) -race ./...
	cd bench && $(GOTEST) -race ./...

vet:
	$(GO) vet ./...
	$(GO) vet -tags '$(TAGS)' ./...
	cd bench && $(GO) vet ./...

# golangci-lint caches findings by a package's content, with absolute paths. With a cache that checkouts share,
# it would look for //nolint comments in another checkout's files, so each path has a cache of its own.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache/$(firstword $(shell pwd | cksum))
lint: vet
	@command -v golangci-lint >/dev/null || { echo 'make lint needs golangci-lint v2 on the PATH' >&2; exit 1; }
	golangci-lint run --build-tags '$(shell echo $(TAGS) | tr ' ' ,)'
	cd bench && golangci-lint run

postgres:
	@$(GO) build -o bin/pgbin ./internal/testkit/localpg/pgbin
	@sh scripts/need-postgres.sh bin/pgbin

clean:
	rm -rf bin dist

include $(sort $(wildcard mk/*.mk))

# The tests on each of PostgreSQL 15 to 18 and between them, then those that need more programs.
test-all: test-versions $(TEST_ALL)
