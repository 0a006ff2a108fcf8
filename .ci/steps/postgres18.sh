# make test has run on the system's version. These are moves between servers of 18, then onto 18.
PGBIN=$PG18 go test -count=1 -run 'TestMoveUnderWrites|TestPgbench|TestCases' ./e2e ./e2e/tables
# Held at ready, each case has been copied, streamed and compared, which is all that differs between versions.
PGBIN_TARGET=$PG18 go test -count=1 -run 'TestMoveUnderWrites|TestPgbench|TestCases/./ready' ./e2e ./e2e/tables
