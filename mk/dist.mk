PLATFORMS    ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
NFPM_VERSION := v2.45.2
NFPM         ?= $(CURDIR)/bin/tools/nfpm-$(NFPM_VERSION)/nfpm

.PHONY: dist
dist: build $(NFPM)
	GO='$(GO)' NFPM='$(NFPM)' sh packaging/dist.sh '$(VERSION)' $(PLATFORMS)

$(NFPM):
	GOBIN='$(@D)' $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)
