package client

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/route"
)

var (
	// ErrCommitUnknown means that COMMIT was sent and no answer came, so the write may or may
	// not have happened. The client never repeats it; see the example of Write for a safe way.
	ErrCommitUnknown = errors.New("the outcome of the commit is unknown")

	// ErrUnknownBucket means that no shard has the bucket, and none is the default shard.
	ErrUnknownBucket = errors.New("no shard has this bucket; run bucketshift assign, or set default_shard")

	// ErrGaveUp means that Config.RetryFor ran out. Nothing was written. The error also wraps the last cause.
	ErrGaveUp = errors.New("gave up retrying")

	errClosed     = errors.New("the client is closed")
	errOwnEnding  = errors.New("bucketshift: the client ends the transaction; return nil to commit, or an error to roll back")
	errOtherShard = errors.New("not in Config.Shards")
)

// Reason is why a transaction is tried again.
type Reason = route.Reason

// The reasons. The first five are the guard's refusals.
const (
	StaleEpoch    = route.StaleEpoch
	Moved         = route.Moved
	Frozen        = route.Frozen
	Importing     = route.Importing
	UnknownBucket = route.UnknownBucket
	Conflict      = route.Conflict    // a serialization failure or a deadlock
	Unreachable   = route.Unreachable // no connection, or one lost before COMMIT
)

// Retry describes an attempt that wrote nothing and is followed by another.
type Retry struct {
	Bucket string
	Shard  string // where the attempt failed; empty if no route was found
	Reason Reason
}

// transient is an error after which nothing has been written, and another attempt may succeed.
type transient struct {
	cause error
	route.Answer
}

func retryable(cause error, reason route.Reason) *transient {
	return &transient{cause, route.Answer{Reason: reason}}
}

func (s *transient) Error() string { return s.cause.Error() }
func (s *transient) Unwrap() error { return s.cause }

// classify sorts an error from connecting or from one of the guard's functions.
// It returns nil if trying again cannot help.
func classify(err error) *transient {
	pgErr, fromServer := errors.AsType[*pgconn.PgError](err)
	if !fromServer || isConnectionState(pgErr) {
		return retryable(err, route.Unreachable)
	}
	if isConflict(err) {
		return retryable(err, route.Conflict)
	}
	if answer, refused := route.Parse(pgErr.Code, pgErr.Detail); refused {
		return &transient{err, answer}
	}
	return nil
}

// isConnectionState covers a server that is starting, stopping or full, and a pooler that has lost its server.
func isConnectionState(err *pgconn.PgError) bool {
	const tooManyConnections = "53300"
	return strings.HasPrefix(err.Code, "08") || strings.HasPrefix(err.Code, "57P") || err.Code == tooManyConnections
}

func isConflict(err error) bool {
	const serializationFailure, deadlock = "40001", "40P01"
	return hasCode(err, serializationFailure, deadlock)
}

const invalidStatementName = "26000"

func hasCode(err error, codes ...string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, pgErr.Code)
}

func isContextError(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// rolledBack reports whether a failed COMMIT is known to have written nothing. A FATAL error
// proves nothing: a backend can be ended while it waits for a standby, after its local commit.
func rolledBack(err error) bool {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.SeverityUnlocalized == "ERROR" && !isConnectionState(pgErr)
	}
	return errors.Is(err, pgx.ErrTxCommitRollback)
}
