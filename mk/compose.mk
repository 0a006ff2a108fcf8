TEST_ALL += test-compose
TAGS     += compose

# Needs Docker Compose, but no container engine.
.PHONY: test-compose
test-compose: postgres
	$(GOTEST) -tags compose -run Compose ./e2e
