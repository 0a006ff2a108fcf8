.PHONY: bench-planning bench-growth

# The planner alone, on made-up clusters.
bench-planning:
	$(GO) run ./bench/planning

# A real rebalance from two shards to three, under writers.
bench-growth: build postgres
	$(GO) run ./bench/planning/growth bin/bucketshift
