#!/usr/bin/env bash
# Checks the models, then each of their mutations. "run.sh full" adds deeper bounds.
set -euo pipefail
spec=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
searches=() optimize=-O1 table=-w24

# check holds|breaks MODEL [-DNAME...] runs two searches at a time.
check() {
	while [ "$(jobs -rp | wc -l)" -ge 2 ]; do sleep 0.05; done
	search "$@" &
	searches+=($!)
}

search() {
	cd "$(mktemp -d "$work/XXXXXX")"
	cp "$spec"/*.pml .
	local wanted=$1 model=$2 got broken states
	shift 2
	spin "$@" -a "$model" >log 2>&1 && "${CC:-cc}" "$optimize" -w -DSAFETY -DMEMLIM=6000 -o pan pan.c >>log 2>&1 || {
		cat log >&2
		echo "$model $*: does not compile" >&2
		exit 1
	}
	# -E: a process that waits for ever stands for one that hangs, so that is no error.
	./pan -E -n -m200000 "$table" >log 2>&1 || true
	broken=$(sed -n 's/.*assertion violated *\(.*\) (at depth.*/\1/p' log)
	states=$(sed -n 's/^ *\([0-9.e+]*\) states, stored.*/\1/p' log)
	if [ -n "$broken" ]; then
		got=breaks
	elif grep -q 'errors: 0$' log && ! grep -qE 'not completed|too small|MEMLIM|out of memory|Interrupted' log; then
		got=holds
	else
		got=incomplete
	fi
	printf '%-10s %-28s %s %s\n' "$model" "$*" "$got" "${broken:-in $states states}"
	if [ "$got" != "$wanted" ]; then
		cat log >&2
		echo "FAILED: wanted \"$wanted\"" >&2
		exit 1
	fi
}

check holds owner.pml
check holds owner.pml -DSHARDS=3 -DATTEMPTS=3
check holds rows.pml
check holds waves.pml
check holds intervals.pml
check holds failover.pml

# A mutation breaks early, so compiling is most of its time.
optimize=-O0 table=-w21
# The switches are read from the models, so that none can be forgotten here.
for model in $(cd "$spec" && echo *.pml); do
	for switch in $(grep -owE 'NO_[A-Z_]+|WITNESS[A-Z_]*' "$spec/$model" | sort -u); do
		check breaks "$model" "-D$switch"
	done
done

if [ "${1:-}" = full ]; then
	optimize=-O2 table=-w26
	check holds owner.pml -DATTEMPTS=5 -DWRITES=2
	check holds owner.pml -DSHARDS=3
	check holds rows.pml -DWRITES=3 -DATTEMPTS=3
	check holds failover.pml -DRECOVERS=2
	check holds failover.pml -DTRIES=3 -DFAILOVERS=3
fi
failed=0
for search in "${searches[@]}"; do wait "$search" || failed=1; done
exit "$failed"
