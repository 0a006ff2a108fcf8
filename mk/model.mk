TEST_ALL += model

.PHONY: model model-full spin

model: spin
	spec/run.sh

# Deeper bounds, outside CI.
model-full: spin
	spec/run.sh full

spin:
	@command -v spin >/dev/null && command -v $(CC) >/dev/null || { \
		echo 'The model needs spin and a C compiler; installing them with apt-get.' >&2; \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		command -v apt-get >/dev/null && $$sudo apt-get update -q && $$sudo apt-get install -qy spin gcc libc6-dev; \
	} || { echo 'Install spin and a C compiler, then run make model again.' >&2; exit 1; }
