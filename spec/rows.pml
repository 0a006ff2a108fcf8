/* The rows of one move: copy, stream, owed keys, dirty keys, repairs, restarts and the pause.
 * README.md has the assumptions. Each NO_... switch removes one rule, and must break an assertion.
 *
 * One key stands for all. Its row is 0 (absent), 1 or 2, and a commit's number is its LSN.
 * A commit that leaves the row as it was stands for an UPDATE that does not send a large value.
 * The driver's goroutines are the branches of one loop, so that a crash can end them all at once. */
#ifndef WRITES
#define WRITES 2
#endif
#ifndef ATTEMPTS
#define ATTEMPTS 2
#endif

/* The source. */
byte log[WRITES + 1];   /* the row after each commit */
byte wal, seen;         /* the last commit that can be decoded; that snapshots see */
bit has_slot, fenced;
byte slot;              /* its confirmed position */

/* The target. */
byte row, checkpoint;
bit has_checkpoint, planned, copied, by_diff, owed;

/* The driver's memory. */
mtype = { IDLE, DECODED, MARKED, BEGUN, READ, DONE,
          CONNECT, SLOT_MADE, RUN, DRAINING, STOPPED, SETTLED };
mtype phase = CONNECT, batch = IDLE, chunk = IDLE, settle = IDLE, recheck = IDLE;
mtype scan = IDLE;      /* the full comparison */
byte attempts = 1, watermark;
byte from, to;          /* the batch at hand; the stream has been applied up to "from" */
byte chunk_row, settle_row, scan_row, recheck_row;
bit dirty;
bit pending;            /* it was marked for a batch that has not committed */
bit touched;            /* it was marked since the recheck began */

/* What only the checker knows. */
bit faulted;            /* a bug has written a wrong row, and no repair has followed */
bit repaired, afresh, overtaken;

/* Switches that remove a condition. */
#ifndef NO_SNAPSHOT_WAIT
#define NO_SNAPSHOT_WAIT 0
#endif
#ifndef NO_VISIBILITY_WAIT
#define NO_VISIBILITY_WAIT 0
#endif
#ifndef NO_EXCLUSION
#define NO_EXCLUSION 0
#endif
#ifndef NO_QUIET_BEGIN
#define NO_QUIET_BEGIN 0
#endif
#ifndef NO_WAIT_FOR_BATCH
#define NO_WAIT_FOR_BATCH 0
#endif
#ifndef NO_WAIT_FOR_SETTLE
#define NO_WAIT_FOR_SETTLE 0
#endif
#ifndef NO_DRAIN
#define NO_DRAIN 0
#endif
#ifndef NO_FINAL_SETTLE
#define NO_FINAL_SETTLE 0
#endif

#define SOURCE  log[seen]
#define STREAMS (phase == RUN || phase == DRAINING)
#define SENDS_NO_VALUE (log[to] && log[to] == log[from] && log[from + 1] == log[to])
#ifdef WITNESS
#define NOTE(fact, holds) fact = fact || (holds)
#else
#define NOTE(fact, holds) skip
#endif

#ifdef NO_GAP_CHECK
#define RESUMABLE (has_slot && has_checkpoint)
#else
#define RESUMABLE (has_slot && has_checkpoint && slot <= checkpoint)
#endif

/* Keys are tracked from the start of the full comparison. */
inline mark() {
  dirty = scan != IDLE; pending = dirty && batch == MARKED; touched = recheck != IDLE
}

/* Any statement that writes rows may have a bug. */
inline write(image) {
  if :: row = image
     :: row = (image + 1) % 3; faulted = 1
     :: row = (image + 2) % 3; faulted = 1
  fi
}

inline forget() {
  phase = CONNECT; batch = IDLE; chunk = IDLE; settle = IDLE; recheck = IDLE;
  watermark = 0; from = 0; to = 0; chunk_row = 0; settle_row = 0; scan_row = 0; recheck_row = 0;
  dirty = 0; pending = 0; touched = 0; fenced = 0;
#ifdef NO_SECOND_COMPARISON
  scan = (scan == DONE -> DONE : IDLE)
#else
  scan = IDLE
#endif
}

proctype application() {
  do
  /* A commit is in the WAL before it is visible, and keeps its locks until it is. */
  :: atomic { !fenced && wal == seen && wal < WRITES ->
       wal++; if :: log[wal] = 0 :: log[wal] = 1 :: log[wal] = 2 fi }
  :: d_step { seen < wal -> seen++ }
  od
}

proctype driver() {
  bit converged, no_lost_write, reached;
  do
  /* An attempt dies. Meanwhile the slot may be lost, or made again by someone else. */
  :: atomic { attempts < ATTEMPTS -> attempts++; forget();
       if :: skip
          :: has_slot = 0; slot = 0
          :: has_slot = 1; slot = wal
       fi }

  /* It resumes, or starts afresh. The server moves a start that lies before the slot forward. */
  :: d_step { phase == CONNECT && RESUMABLE ->
       from = (slot > checkpoint -> slot : checkpoint); phase = RUN }
  :: d_step { phase == CONNECT && !RESUMABLE ->
       NOTE(afresh, has_checkpoint); has_checkpoint = 0; has_slot = 1; slot = wal; phase = SLOT_MADE }
  :: d_step { phase == SLOT_MADE ->
#ifndef NO_SECOND_COPY
       copied = 0;
#endif
       has_checkpoint = 1; checkpoint = slot; from = slot; owed = 0; planned = 0; phase = RUN }

  /* The copy is planned once earlier commits are visible. Where the target has rows, it only compares. */
  :: d_step { phase == RUN && !copied && !planned && (NO_SNAPSHOT_WAIT || seen == wal) -> planned = 1; by_diff = row != 0 }
  :: d_step { phase == RUN && !copied && planned && chunk == IDLE -> chunk_row = SOURCE; chunk = READ }
  :: atomic { chunk == READ ->
       if :: by_diff -> owed = owed || row != chunk_row
          :: else -> write(chunk_row)
       fi; copied = 1; by_diff = 0; chunk_row = 0; chunk = IDLE }

  /* The stream: decode, wait until it is visible, mark, apply, acknowledge. */
  :: atomic { STREAMS && batch == IDLE && from < wal ->
       if :: to = from + 1 :: from + 2 <= wal -> to = from + 2 fi; batch = DECODED }
  :: d_step { batch == DECODED && (NO_VISIBILITY_WAIT || seen >= to) ->
       batch = MARKED;
#ifndef NO_MARK
       mark()
#endif
     }
  :: atomic { batch == MARKED && (NO_EXCLUSION || settle == IDLE) ->
       if
#ifdef NO_PARKING
       :: !copied -> row = log[to]
#else
       :: !copied -> owed = 1
#endif
       :: copied -> owed = 1   /* the image cannot be written */
       :: copied && SENDS_NO_VALUE && row -> write(row)
       :: copied && !SENDS_NO_VALUE -> NOTE(overtaken, !faulted && row == SOURCE && row != log[to]); write(log[to])
       fi; checkpoint = to; slot = to; from = to; to = 0; pending = 0; batch = IDLE }

  /* An owed key is read again, so the target can get ahead of the stream. */
  :: d_step { (STREAMS || phase == STOPPED) && copied && owed && settle == IDLE ->
#ifndef NO_MARK_SETTLED
       mark();
#endif
       settle_row = SOURCE; settle = READ }
  :: atomic { settle == READ -> write(settle_row); owed = 0; settle_row = 0; settle = IDLE }

  /* The full comparison only adds to the dirty set. The two servers are read at different times. */
  :: d_step { phase == RUN && copied && scan == IDLE && settle == IDLE && (NO_QUIET_BEGIN || batch != MARKED) ->
       scan = BEGUN }
  :: d_step { scan == BEGUN -> scan_row = SOURCE; scan = READ }
  :: d_step { scan == READ -> if :: row != scan_row -> mark() :: else fi; scan_row = 0; scan = DONE }

  /* A dirty key leaves the set when it matches. */
  :: d_step { phase == RUN && dirty && recheck == IDLE && (NO_WAIT_FOR_BATCH || !pending) && (NO_WAIT_FOR_SETTLE || settle == IDLE) ->
       recheck_row = SOURCE; recheck = READ }
  :: d_step { recheck == READ ->
#ifdef NO_TOUCH_CHECK
       touched = 0;
#endif
       dirty = touched || row != recheck_row; pending = pending && dirty; touched = 0; recheck_row = 0; recheck = IDLE }

  /* A repair. */
  :: d_step { phase == RUN && scan == DONE && dirty && !owed -> NOTE(repaired, faulted); owed = 1; faulted = 0 }

  /* The pause. The fence waits for the writers in flight. */
  :: d_step { phase == RUN && scan == DONE && recheck == IDLE && seen == wal -> fenced = 1; watermark = wal; phase = DRAINING }
  :: d_step { phase == DRAINING && batch == IDLE && (NO_DRAIN || checkpoint >= watermark) ->
       watermark = 0; phase = STOPPED }
  :: d_step { phase == STOPPED && settle == IDLE && (NO_FINAL_SETTLE || !owed) ->
       phase = SETTLED }
  :: atomic { phase == SETTLED ->
       converged = faulted || row == SOURCE; assert(converged);
       if
#ifndef NO_FINAL_COMPARISON
       :: dirty && row != SOURCE -> converged = 0; fenced = 0; phase = RUN
#endif
       :: else ->   /* the commit point */
          no_lost_write = row == log[wal]; assert(no_lost_write);
          reached = repaired && afresh && overtaken; assert(!reached);
          break
       fi }
  /* Or it backs off. */
  :: d_step { fenced -> fenced = 0; watermark = 0; phase = RUN }
  od
}

init {
  atomic {
    if :: log[0] = 0 :: log[0] = 1 fi;
    if :: row = 0 :: row = 1 :: row = 2 fi;   /* the target may hold an old copy */
    run application(); run driver()
  }
}
