package pg

import (
	"context"
	"errors"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bucketshift/bucketshift/internal/refusal"
)

// The SQLSTATEs that callers tell apart.
const (
	LockNotAvailable      = "55P03"
	SerializationFailure  = "40001"
	Deadlock              = "40P01"
	ObjectInUse           = "55006"
	UndefinedObject       = "42704"
	DuplicateObject       = "42710"
	UndefinedTable        = "42P01"
	InsufficientPrivilege = "42501"
	ReadOnly              = "25006"
	DiskFull              = "53100"
	LimitExceeded         = "53400"
	Moved                 = "BS002"
	StillImporting        = "BS004"
	UnknownBucket         = "BS005"
	Superseded            = "BS100" // raised by bucketshift.claimed and its kin
	Replay                = "BS101" // raised by bucketshift.advance
)

// Code returns the SQLSTATE in err, or "".
func Code(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

// Clash reports whether a row ran into another under a unique or exclusion constraint.
func Clash(err error) bool { return Code(err) == "23505" || Code(err) == "23P01" }

// Undefined reports whether a statement named a table, column or operator that the database does not have.
func Undefined(err error) bool {
	return Code(err) == UndefinedTable || Code(err) == "42703" || Code(err) == "42883"
}

// allocators are the server's routines whose only internal error is a request for too much. From version 17 on, the first reports it for all.
var allocators = []string{
	"MemoryContextSizeFailure", "palloc", "palloc0", "palloc_extended", "repalloc", "repalloc_extended",
	"MemoryContextAlloc", "MemoryContextAllocZero", "MemoryContextAllocZeroAligned", "MemoryContextAllocExtended",
}

// TooLarge reports whether a value has outgrown the 1 GB that the server can hold in one piece.
func TooLarge(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (e.Routine == "enlargeStringInfo" || e.Code == "XX000" && slices.Contains(allocators, e.Routine))
}

// NoPartition reports whether a row has found no partition to go to.
func NoPartition(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.Routine == "ExecFindPartition"
}

// TransientError is a failure that this program has detected, and after which a retry on new connections may succeed.
type TransientError string

func (e TransientError) Error() string { return string(e) }

// Transient reports whether trying again, on new connections, may succeed.
func Transient(err error) bool {
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	switch code := Code(err); {
	case connecting, code == LockNotAvailable, code == ObjectInUse, code == "25P03", code == ReadOnly, code == "53300":
		return true
	case code != "":
		return code[:2] == "08" || code[:2] == "40" || code[:2] == "57"
	}
	_, network := errors.AsType[net.Error](err)
	_, ours := errors.AsType[TransientError](err)
	return network || ours || pgconn.SafeToRetry(err) || errors.Is(err, pgconn.ErrConnClosed) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.DeadlineExceeded)
}

// unreachable is a refusal that keeps its cause, so that a driver can tell whether to try again.
type unreachable struct {
	refusal *refusal.Refusal
	cause   error
}

func (u unreachable) Error() string   { return u.refusal.Error() }
func (u unreachable) Unwrap() []error { return []error{u.refusal, u.cause} }

// padding is what pgx and package net put around the address and the reason: the names of their steps, and the address twice more.
var padding = regexp.MustCompile(`(dial|server|AfterConnect|hostname resolving) error: |dial (tcp|unix) \S+: (connect: )?| \((\d+\.){3}\d+\)`)

// Unreachable turns a failure to connect into a refusal that names the server. Other errors pass unchanged.
func Unreachable(name string, err error) error {
	if refusal.Is(err) {
		if _, named := errors.AsType[unreachable](err); !named {
			return refusal.From(err)
		}
		return err
	}
	failed, ok := errors.AsType[*pgconn.ConnectError](err)
	if !ok || errors.Is(err, context.Canceled) {
		return err
	}
	// pgx adds a line for each address and TLS mode that it tried. The last is the telling one.
	lines := strings.Split(failed.Unwrap().Error(), "\n")
	return unreachable{
		refusal.New(refusal.Failed, "cannot connect to %s: %s", name, padding.ReplaceAllString(lines[len(lines)-1], "")).
			Then("check that the server is running, and its URL, password and pg_hba.conf entry"),
		err,
	}
}
