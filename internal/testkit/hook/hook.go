// Package hook lets tests stop the program at a named step, or break one of its rules.
// Without the build tag testhooks every call compiles to nothing.
package hook

// Step is a place where a test can hold the program.
type Step string

// The steps of a move, in order.
const (
	Recorded    Step = "recorded"     // the move is in the catalog
	Leased      Step = "leased"       // this process is its driver
	Migrating   Step = "migrating"    // the source guard is set
	Importing   Step = "importing"    // the target guard is set
	Published   Step = "published"    // the publication exists
	SlotCreated Step = "slot-created" // the slot exists
	Planned     Step = "planned"      // the chunks are recorded and the stream runs
	ChunkLoaded Step = "chunk-loaded" // a chunk is written and not yet committed
	ChunkCopied Step = "chunk-copied" // a chunk is committed
	Copied      Step = "copied"       // every chunk is
	Applied     Step = "applied"      // a batch of changes is committed and not yet acknowledged
	CaughtUp    Step = "caught-up"
	Compared    Step = "compared" // one range of the full comparison is
	Ready       Step = "ready"
)

// The steps of a cutover, in order.
const (
	IntentRecorded Step = "intent-recorded" // the source has recorded the intent to cut over, and its standbys may not
	BeforeFence    Step = "before-fence"
	Fenced         Step = "fenced" // writers wait from here
	Watermarked    Step = "watermarked"
	Drained        Step = "drained"
	Proven         Step = "proven"    // the next thing sent is the COMMIT
	Committed      Step = "committed" // the commit point has passed
	TakenOver      Step = "taken-over"
	Routed         Step = "routed"
	Sealed         Step = "sealed" // the old copy's digest is recorded
	SlotDropped    Step = "slot-dropped"
)

// The steps of cancel (which begins with SlotDropped) and of cleanup.
const (
	SourceReleased Step = "source-released"
	TargetClosed   Step = "target-closed"
	CleanupChecked Step = "cleanup-checked"
	BatchDeleted   Step = "batch-deleted" // in both
	Emptied        Step = "emptied"       // in both
)

// The steps that only intervals have.
const (
	BeforeSplit Step = "before-split" // a split or merge has read its guards
	AfterSplit  Step = "after-split"  // it has committed, and the routes are behind
	Recut       Step = "recut"        // a move has read the old copies that it is about to cut
)

// The steps that only whole tables have.
const (
	Defined    Step = "defined"     // the target has the tables, without rows
	IndexBuilt Step = "index-built" // one index is, after the copy
)

// The steps of a dump.
const (
	OwnerFound    Step = "owner-found"
	SnapshotTaken Step = "snapshot-taken"
)

// BeforeReopen is the step of recover at which the target and its standbys have lost the offer.
const BeforeReopen Step = "before-reopen"

// The steps of a repair of home tables, and of their handover.
const (
	HomeDetached Step = "home-detached" // the subscription is new and disabled, and the slot is the old one
	HomeWritten  Step = "home-written"  // the difference is written and not yet committed
	HomeFenced   Step = "home-fenced"   // the old home refuses writes
	HomeStepped  Step = "home-stepped"  // one statement of a plan has run
	HomeOpened   Step = "home-opened"   // the new home accepts writes
)

// Fault is a rule that a negative control breaks.
type Fault string

// The faults.
const (
	NoCatchUp Fault = "no-catch-up" // streamed changes are acknowledged and not applied
	NoFence   Fault = "no-fence"    // the guard is set only after the drain and the proof
	NoProof   Fault = "no-proof"    // nothing is compared before the cutover
	// SkipUpdate drops each streamed UPDATE in which some column has the value SkippedValue.
	SkipUpdate Fault = "skip-update"
	// DropWhileCopying loses such an UPDATE before anything has seen it, if it comes while its table is copied.
	DropWhileCopying Fault = "drop-while-copying"
	// GarbleCopy adds one to the column val of each copied row in which that is SkippedValue.
	GarbleCopy Fault = "garble-copy"
)

// SkippedValue marks the updates that SkipUpdate drops.
const SkippedValue = "-424242"

// The environment of a binary that was built with the tag.
const (
	// SocketVariable names a Unix socket. At each step the program connects, writes the
	// step and a newline, and goes on when the other end closes the connection.
	SocketVariable = "BUCKETSHIFT_TEST_SOCKET"
	// FaultsVariable lists faults, with commas between them.
	FaultsVariable = "BUCKETSHIFT_TEST_FAULTS"
)
