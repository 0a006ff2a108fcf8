.PHONY: bench bench-full

# BENCHFLAGS passes flags, such as '-only first,live' or '-source URL -target URL'. See docs/internals/benchmark.md.
bench bench-full: build postgres
	cd bench && $(GO) build -o ../bin/benchmark .
	@bin/benchmark $(if $(filter bench-full,$@),-full) $(BENCHFLAGS)
