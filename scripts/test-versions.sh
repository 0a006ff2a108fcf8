#!/usr/bin/env bash
# Runs make test and test-long on each supported PostgreSQL, then moves from the oldest to the newest and back.
# PG15 to PG18 name their programs' directories; a missing one is taken from the system or from conda-forge.
set -euo pipefail
source .ci/lib.sh

programs() {
	local named=PG$1 dir
	for dir in "${!named:-}" "/usr/lib/postgresql/$1/bin" "/usr/pgsql-$1/bin"; do
		[ -n "$dir" ] && [ -x "$dir/initdb" ] && echo "$dir" && return
	done
	need_conda_env "postgresql$1" "postgresql=$1" >&2
	echo "$CI_TOOLS/postgresql$1/bin"
}

export SEEDS=${SEEDS:-1-12} # of the random schemas; CI takes fewer
failed=() # a run takes an hour, so it goes on after a failure
for version in 15 16 17 18; do
	echo "=== PostgreSQL $version"
	dir=$(programs $version)
	PGBIN=$dir $MAKE -k test test-long || failed+=("$version")
done
dir=$(programs 18)
PGBIN=$dir $GOTEST -tags postgres18 -run 'Of18|TestAGeneratedColumnInMidMove|TestASubscriber|TestALogicalSlotOnAStandby' ./e2e/tables ./e2e/replicas || failed+=("only 18")
for pair in "15 18" "18 15"; do
	echo "=== from PostgreSQL ${pair/ / to }"
	from=$(programs "${pair% *}")
	to=$(programs "${pair#* }")
	PGBIN=$from PGBIN_TARGET=$to $GOTEST -run 'TestMoveUnderWrites|TestPgbench|TestCases|TestRandomSchemas' ./e2e ./e2e/tables || failed+=("${pair/ / to }")
done
if [ ${#failed[@]} != 0 ]; then
	printf 'failed: %s\n' "${failed[@]}" >&2
	exit 1
fi
