package proxy

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// The SQLSTATEs that the proxy gives or looks for, beyond those of package pg.
const (
	codeNoKey     = "BS006"
	codeTwoShards = "BS007"

	codeConnectionFailure  = "08006"
	codeProtocolViolation  = "08P01"
	codeUnsupported        = "0A000"
	codeNullKey            = "22004"
	codeNoStatement        = "26000"
	codeNotAuthorized      = "28000"
	codeNoDatabase         = "3D000"
	codeTooManyConnections = "53300"
	codeLimit              = "54000"
	codeCancelled          = "57014"
	codeShutdown           = "57P01"
)

// problem is an error that a client is told. Returned as a Go error, it ends the session.
type problem pgproto3.ErrorResponse

func newProblem(code, format string, args ...any) *problem {
	return &problem{Code: code, Message: strings.ReplaceAll(fmt.Sprintf(format, args...), "\x00", " ")}
}

func (p *problem) hint(text string) *problem {
	p.Hint = text
	return p
}

func (p *problem) Error() string { return p.Message }

func (p *problem) response(severity string) *pgproto3.ErrorResponse {
	response := pgproto3.ErrorResponse(*p)
	response.Severity, response.SeverityUnlocalized = severity, severity
	return &response
}

func (p *problem) fatal() bool {
	return p.SeverityUnlocalized == "FATAL" || p.SeverityUnlocalized == "PANIC" || p.Severity == "FATAL"
}

// transient covers a server that is starting, stopping or full, and a pooler that has lost its server.
func (p *problem) transient() bool {
	return strings.HasPrefix(p.Code, "08") && p.Code != codeProtocolViolation || strings.HasPrefix(p.Code, "57P") ||
		p.Code == codeTooManyConnections
}

// problemOf returns what a server or the proxy has said, or nil if the connection itself has failed.
func problemOf(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return &problem{Severity: e.Severity, Code: e.Code, Message: e.Message, Detail: e.Detail, Hint: e.Hint}
	}
	return nil
}

// unreachable reports whether another try at a shard may succeed.
func unreachable(err error) bool {
	p := problemOf(err)
	return p == nil || p.transient()
}

// errSessionLost wraps the reason for which a session cannot go on anywhere.
type errSessionLost struct{ *problem }

func (e errSessionLost) Unwrap() error { return e.problem }

func sessionLost(format string, args ...any) error {
	return errSessionLost{newProblem(codeShutdown, "terminating connection because "+format, args...).hint("Connect again.")}
}

var errShutdown = newProblem(codeShutdown, "terminating connection because bucketshift proxy is stopping")

func twoShards(format string, args ...any) *problem {
	return newProblem(codeTwoShards, "a transaction cannot span shards: "+format, args...).
		hint("Roll back, and use a transaction for each.")
}
