.PHONY: docs

# Writes the generated parts of docs/reference; make test fails while they are out of date. Two packages share a page, hence -p 1.
docs:
	UPDATE_DOCS=1 $(GO) test -count=1 -p 1 -run '^TestReference' ./cmd/bucketshift ./internal/config ./internal/proxy ./internal/ui/server
