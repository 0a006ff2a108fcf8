package monitor

import "github.com/bucketshift/bucketshift/internal/refusal"

// Remedy is what a person can do about a wait.
type Remedy string

// The remedies that do not depend on the case.
const (
	StatedInReason Remedy = ""
	NoneYet        Remedy = "none is needed yet; the move keeps trying"
	NoneIfItPasses Remedy = "none is needed if it passes; if it lasts, look in that server's log, or cancel the move"

	BringServerBack    Remedy = "bring that server back; the move then continues by itself"
	BringStandbyBack   Remedy = "bring the standby back"
	WaiveStandby       Remedy = "bring that standby back, or waive it"
	EnableSubscription Remedy = "check that the subscription is enabled, and let it catch up"
	StartReader        Remedy = "check that it is running, and let it catch up"

	LetMigrationEnd Remedy = "let the migration end; the move then continues by itself"
	LetProgramEnd   Remedy = "let it end; if it hangs, its time limit under [hooks] ends it"
	LetCleanupEnd   Remedy = "let that end; the move then continues by itself"
	DriveOtherMove  Remedy = "let that move continue, by running its command again if need be; or cancel it"
	EndTransaction  Remedy = "let that transaction end, or end it with pg_terminate_backend; commit or roll back a prepared one"
	EndOlderWriters Remedy = "let them end, or end them with pg_terminate_backend; if they wait for a standby, bring that back"
	AwaitQuiet      Remedy = "wait until the bucket has fewer writes; the move keeps trying"

	resumeMove     Remedy = "resume it"
	changeIdentity Remedy = "change that table's replica identity, or wait until the other buckets write less"
	slowWriters    Remedy = "let it catch up; if it cannot, slow the bucket's writers with bucketshift tune"
	raiseCopyRate  Remedy = "to go faster, raise it with bucketshift tune"
	awaitRecovery  Remedy = "none is needed; it speeds up when the server has recovered"
)

var controlIn = map[Remedy]refusal.Part{
	slowWriters:   {Text: "bucketshift tune", Action: refusal.Tune, Option: refusal.ThrottleWriters},
	raiseCopyRate: {Text: "bucketshift tune", Action: refusal.Tune, Option: refusal.MaxCopyRate},
}
