# The binary is built with -race too. These reach every goroutine of a driver, and the ways in which they end.
CGO_ENABLED=1 go test -count=1 -race ./e2e/crash -run '^Test(DrivingLeaksNo|CancelRacesCutover|TwoDriversOnOneMove|LostReplyToTheCommit|PauseStops|RollbackOfAReversible|CleanupRacesAMoveBack)'
