# make test has run on the system's version. These are moves between servers of 18, then onto 18.
PGBIN=$PG18 go test -count=1 ./e2e
PGBIN_TARGET=$PG18 go test -count=1 -run 'TestMoveUnderWrites|TestPgbench' ./e2e
