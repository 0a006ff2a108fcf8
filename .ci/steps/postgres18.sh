# make test has run on the system's version. These are moves between servers of 18, then onto 18.
scenarios=(go test -count=1 -run 'TestMoveUnderWrites|TestPgbench|TestCases' ./e2e ./e2e/tables)
PGBIN=$PG18 "${scenarios[@]}"
PGBIN_TARGET=$PG18 "${scenarios[@]}"
