# make test has run on the system's version, and make test-all runs everything on all of them.
# Held at ready, each case has been copied, streamed and compared, which is all that differs between versions.
PGBIN=$PG18 go test -count=1 -run 'TestMoveUnderWrites|TestPgbench|TestCases/./ready' ./e2e ./e2e/tables
# Onto 18: the cases whose values two versions might print or hash differently.
PGBIN_TARGET=$PG18 go test -count=1 \
	-run 'TestMoveUnderWrites|TestCases/(settings|numbers|generated-columns|empty|odd-keys|collation|toast|types)/ready' ./e2e ./e2e/tables
