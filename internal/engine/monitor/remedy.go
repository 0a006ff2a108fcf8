package monitor

import "github.com/bucketshift/bucketshift/internal/refusal"

// Remedy is what a person can do about a wait.
type Remedy = refusal.Advice

// The remedies that do not depend on the case.
var (
	StatedInReason Remedy
	NoneYet        = refusal.Advise("none is needed yet; the move keeps trying")
	NoneIfItPasses = refusal.Advise("none is needed if it passes; if it lasts, look in that server's log, or cancel the move")

	BringServerBack    = refusal.Advise("bring that server back; the move then continues by itself")
	BringStandbyBack   = refusal.Advise("bring the standby back")
	WaiveStandby       = refusal.Advise("bring that standby back, or waive it")
	EnableSubscription = refusal.Advise("check that the subscription is enabled, and let it catch up")
	StartReader        = refusal.Advise("check that it is running, and let it catch up")

	LetMigrationEnd = refusal.Advise("let the migration end; the move then continues by itself")
	LetProgramEnd   = refusal.Advise("let it end; if it hangs, its time limit under [hooks] ends it")
	LetCleanupEnd   = refusal.Advise("let that end; the move then continues by itself")
	DriveOtherMove  = refusal.Advise("let that move continue, by running its command again if need be; or cancel it")
	EndTransaction  = refusal.Advise("let that transaction end, or end it with pg_terminate_backend; commit or roll back a prepared one")
	EndOlderWriters = refusal.Advise("let them end, or end them with pg_terminate_backend; if they wait for a standby, bring that back")
	AwaitQuiet      = refusal.Advise("wait until the bucket has fewer writes; the move keeps trying")

	resumeMove     = refusal.Advise("resume it")
	changeIdentity = refusal.Advise("change that table's replica identity, or wait until the other buckets write less")
	slowWriters    = refusal.Advise("let it catch up; if it cannot, slow the bucket's writers with %s", tune(refusal.ThrottleWriters))
	raiseCopyRate  = refusal.Advise("to go faster, raise it with %s", tune(refusal.MaxCopyRate))
	awaitRecovery  = refusal.Advise("none is needed; it speeds up when the server has recovered")
)

func tune(option refusal.Option) refusal.Part {
	return refusal.Part{Text: "bucketshift tune", Action: refusal.Tune, Option: option}
}
