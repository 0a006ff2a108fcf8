package proxy

import "time"

// These limits are listed in docs/reference/proxy.md.
const (
	maxStartup        = 10_000   // bytes of each message before the login, as in PostgreSQL
	maxMessage        = 64 << 20 // any other message of a client but CopyData
	maxBatch          = 256 << 10
	maxStatements     = 100_000 // in one query string
	maxPrelude        = 1000    // statements
	maxPreludeBytes   = 1 << 20
	maxPrepared       = 10_000
	maxPreparedBytes  = 64 << 20
	maxSettings       = 1000 // names in one session
	maxChanges        = 1000 // of settings in one transaction, beyond which the server is asked
	maxPortals        = 10_000
	maxSavepoints     = 10_000
	maxRoutes         = 100_000
	maxRememberedName = 10_000 // users, and tables that were not found

	loginTimeout    = 30 * time.Second
	probeTimeout    = time.Second
	ownQueryTimeout = 30 * time.Second
	cancelTimeout   = 5 * time.Second
	drainTimeout    = 30 * time.Second
	namesLifetime   = 30 * time.Second
	trustLifetime   = time.Minute
	avoidDownShard  = 5 * time.Second
	listenerPoll    = time.Second
)
