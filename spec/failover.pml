/* Lost commits: either shard fails over to a standby that has any prefix of its history, and recover repairs what that leaves.
 * README.md has the assumptions. Each NO_... switch removes one rule, and must break an assertion.
 *
 * Shard 0 is the source and shard 1 the target. A shard's history is a list of states, and its standby is at one of them.
 * Only two are kept: the standby's, which may jump to the primary's at any time, and the primary's.
 * Rows are a set of writes, one bit each, and bit 0 is the rows from before the move. A try's number is its token. */
#ifndef TRIES
#define TRIES 2
#endif
#ifndef FAILOVERS
#define FAILOVERS 2
#endif
#ifndef WRITES
#define WRITES 2
#endif
#ifdef NO_COMPARE_AND_SET
#define RECOVERS 2   /* one hangs while the other opens the source */
#endif
#ifndef RECOVERS
#define RECOVERS 1
#endif
#define OWN_TOKEN 7   /* of a commit point that recover has made again */

mtype = { NONE, ACTIVE, MIGRATING, IMPORTING, MOVED };
typedef Shard { mtype state; byte epoch, intent, token, offer, rows };
Shard p[2], standby[2];
#define S p[0]
#define T p[1]
byte timeline[2] = 1;

byte tries, failovers, writes;
bit fence;
byte revealed;          /* a bit for each token that was ever on show */

/* What only the checker knows. */
byte promised = 1;          /* the acknowledged writes, but for those that their own server's standby never received */
byte accepted[2];       /* by the shard that acknowledged them */
byte known_epoch;       /* the highest that a client can have seen */
bit fell, reopened, reached;

#ifdef NO_DOUBT
#define REFUSES false
#else
#define REFUSES DOUBT
#endif
#define DOUBT      (S.state == MIGRATING && S.intent && S.intent != timeline[0])
#define OPEN0      ((S.state == ACTIVE || S.state == MIGRATING) && !REFUSES)
#define OPEN1      (T.state == ACTIVE)
#define LET_GO     (S.state == MOVED && S.token)
#define ACCEPTS    (T.state == IMPORTING && T.offer && revealed & 1 << T.offer)
#define HAS(s)     ((p[s].rows & promised) == promised)
#define SAME(s)    (standby[s].state == p[s].state && standby[s].epoch == p[s].epoch && standby[s].intent == p[s].intent && \
                    standby[s].token == p[s].token && standby[s].offer == p[s].offer && standby[s].rows == p[s].rows)
#define COPY(a, b) a.state = b.state; a.epoch = b.epoch; a.intent = b.intent; a.token = b.token; a.offer = b.offer; a.rows = b.rows
#define KNOW(e)    known_epoch = ((e) > known_epoch -> (e) : known_epoch)
#define ONE_OWNER  (!(OPEN0 && OPEN1))
#define NOTHING_LOST ((!OPEN0 || HAS(0)) && (!OPEN1 || HAS(1)))
/* Recover can always find an owner that has every write. */
#define HAS_HEIR   (OPEN0 || OPEN1 || (LET_GO || DOUBT) && HAS(0))

proctype monitor() {
  bit one_owner, no_lost_write, has_heir, epoch_rises;
  atomic { !ONE_OWNER || !NOTHING_LOST || !HAS_HEIR || fell || reached ->
    one_owner = ONE_OWNER; assert(one_owner);
    no_lost_write = NOTHING_LOST; assert(no_lost_write);
    has_heir = HAS_HEIR; assert(has_heir);
    epoch_rises = !fell; assert(epoch_rises);
    assert(!reached) }
}

inline write(s) { writes++; p[s].rows = p[s].rows | 1 << writes; promised = promised | 1 << writes; accepted[s] = accepted[s] | 1 << writes }

/* The new primary gets a standby of its own. */
inline fail_over(s) {
  failovers++; timeline[s]++;
  promised = promised & ~(accepted[s] & ~standby[s].rows); accepted[s] = accepted[s] & promised;
  COPY(p[s], standby[s])
}

proctype world() {
  do
  :: d_step { writes < WRITES && OPEN0 && !fence -> write(0) }
  :: d_step { writes < WRITES && OPEN1 -> write(1) }
  /* A client presents any token that was ever on show. */
  :: d_step { ACCEPTS -> T.state = ACTIVE; T.epoch++; KNOW(T.epoch) }
  :: d_step { !SAME(0) -> COPY(standby[0], S) }
  :: d_step { !SAME(1) -> COPY(standby[1], T) }
  :: d_step { failovers < FAILOVERS -> fail_over(0); fence = 0 }
  :: d_step { failovers < FAILOVERS -> fail_over(1) }
  /* A driver, or recover, takes the intent back. It waits for an open fence, and leaves another timeline's intent alone. */
#ifdef NO_CLEAR_LOCK
  :: d_step { S.state == MIGRATING && S.intent && !DOUBT -> S.intent = 0 }
#else
#ifdef NO_CLEAR_CHECK
  :: d_step { S.state == MIGRATING && S.intent && !fence -> S.intent = 0 }
#else
  :: d_step { S.state == MIGRATING && S.intent && !DOUBT && !fence -> S.intent = 0 }
#endif
#endif
  /* A batch of cleanup. Its wait for the owner's standby is over for good once that has the take_over. */
#ifdef NO_CLEANUP_WAIT
  :: d_step { S.state == MOVED && S.rows && OPEN1 -> S.rows = 0; S.token = 0 }
#else
  :: d_step { S.state == MOVED && S.rows && OPEN1 && standby[1].state == ACTIVE -> S.rows = 0; S.token = 0 }
#endif
  /* A move back begins to write to the old copy. */
#ifdef NO_MOVE_BACK_WAIT
  :: d_step { LET_GO && OPEN1 -> S.state = IMPORTING; S.rows = 0; S.token = 0 }
#else
  :: d_step { LET_GO && OPEN1 && standby[1].state == ACTIVE -> S.state = IMPORTING; S.rows = 0; S.token = 0 }
#endif
  od
}

/* A claim lapses with its shard's timeline. */
#define HOLDS(s) (line[s] == timeline[s])
#define GIVE_UP  :: goto out

/* One at a time, as owner.pml shows. An attempt makes one try. */
proctype driver() {
  byte line[2], epoch;
start:
  atomic { tries < TRIES -> tries++; line[0] = timeline[0]; line[1] = timeline[1] }
  if GIVE_UP
#ifdef NO_CANCEL_CHECK
  :: d_step { HOLDS(0) && S.state == MIGRATING -> S.state = ACTIVE }; goto out
#else
  :: d_step { HOLDS(0) && S.state == MIGRATING && !DOUBT -> S.state = ACTIVE }; goto out
#endif
  :: d_step { HOLDS(0) && (S.state == ACTIVE || S.state == MIGRATING) -> S.state = MIGRATING; epoch = S.epoch }
  fi;
  if GIVE_UP
  :: d_step { HOLDS(1) && T.state != ACTIVE ->
#ifdef NO_IMPORT_EPOCH
       T.epoch = (T.state == NONE -> epoch : T.epoch);
#else
       T.epoch = epoch;
#endif
       T.state = IMPORTING; T.offer = 0 }
  :: DOUBT   /* it has not looked */
  fi;
#ifndef NO_INTENT
  if GIVE_UP
#ifdef NO_INTENT_CHECK
  :: d_step { HOLDS(0) && S.state == MIGRATING -> S.intent = timeline[0] }
#else
  :: d_step { HOLDS(0) && S.state == MIGRATING && !DOUBT -> S.intent = timeline[0] }
#endif
  fi;
#ifndef NO_INTENT_WAIT
  if GIVE_UP :: standby[0].intent == timeline[0] && standby[0].state == MIGRATING && standby[0].epoch == epoch && SAME(0) fi;
#endif
#endif
  if GIVE_UP
#if defined(NO_INTENT) || defined(NO_INTENT_AT_FENCE)
  :: d_step { HOLDS(0) && S.state == MIGRATING && S.epoch == epoch -> fence = 1 }
#else
  :: d_step { HOLDS(0) && S.state == MIGRATING && S.epoch == epoch && S.intent == timeline[0] -> fence = 1 }
#endif
  fi;
#ifdef NO_OFFER_WITH_ROWS
  if GIVE_UP :: d_step { HOLDS(1) && T.state == IMPORTING -> T.offer = tries } fi;
#endif
  if GIVE_UP
  :: d_step { fence && HOLDS(1) && T.state == IMPORTING -> T.rows = S.rows; T.offer = tries }
  fi;
  if GIVE_UP
  :: d_step { fence -> S.state = MOVED; S.epoch++; S.token = tries; revealed = revealed | 1 << tries; KNOW(S.epoch); fence = 0;
       fell = fell || T.state == IMPORTING && T.offer == tries && T.epoch + 1 != S.epoch;
#ifdef WITNESS_REOPEN
       reached = reopened && failovers == FAILOVERS && writes == WRITES
#endif
     }
  fi;
out:
  atomic { fence = 0; line[0] = 0; line[1] = 0; epoch = 0 }
  goto start
}

/* It may hang or die between any two steps, and runs beside the driver. It begins with what both shards said at one instant. */
#define UNCHANGED (S.state == state && S.epoch == epoch && S.token == token)
proctype recover() {
  mtype state; byte epoch, token, offer, top, line;
start:
  atomic { DOUBT || LET_GO && !OPEN1 && !(ACCEPTS && T.offer == S.token) ->
    state = S.state; epoch = S.epoch; token = S.token; offer = T.offer; top = (T.epoch > epoch -> T.epoch : epoch) }
  if
#ifndef NO_ROLL_FORWARD
  :: d_step { OPEN1 && state == MIGRATING && UNCHANGED -> S.state = MOVED; S.epoch++;
#ifndef NO_WHOLE_AGAIN
       S.token = OWN_TOKEN;
#endif
#ifdef WITNESS_RECOMMIT
       reached = accepted[1] > 0
#endif
     }; goto out
#endif
  :: skip
  fi;
  /* All on one connection to the target, so in one history of it. */
  d_step { line = timeline[1];
#ifndef NO_VOID
    T.offer = (T.state == IMPORTING && T.offer == offer -> 0 : T.offer)
#endif
  }
#ifndef NO_ROLL_FORWARD
  if GIVE_UP :: line == timeline[1] && !OPEN1 && (!T.offer || T.offer == offer) fi;
#endif
#ifndef NO_VOID_WAIT
  if GIVE_UP
#ifdef NO_ONE_HISTORY
  :: SAME(1)
#else
  :: SAME(1) && line == timeline[1]
#endif
  fi;
#endif
  if GIVE_UP
#ifdef NO_COMPARE_AND_SET
  :: d_step { true ->
#else
  :: d_step { UNCHANGED ->
#endif
#ifdef NO_SKIPPED_EPOCH
       S.epoch = top + 1;
#else
       S.epoch = top + 2;
#endif
       fell = fell || S.epoch <= known_epoch && !reopened;
       S.state = MIGRATING; S.intent = 0; S.token = 0; fence = 0; reopened = 1 }
  fi;
out:
  atomic { state = 0; epoch = 0; token = 0; offer = 0; top = 0; line = 0 }
  goto start
}

init {
  atomic {
    S.state = ACTIVE; S.epoch = 1; S.rows = 1; T.state = NONE; COPY(standby[0], S); COPY(standby[1], T);
    run monitor(); run world(); run driver(); run recover();
#if RECOVERS > 1
    run recover()
#endif
  }
}
