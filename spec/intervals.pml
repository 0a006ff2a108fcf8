/* Two keys whose buckets are split, merged and moved, under writers, a cleanup and drivers that may be stale.
 * README.md has the assumptions. Each NO_... switch removes one rule, and must break an assertion.
 *
 * A bucket is a bit mask of keys: 1, 2, or 3 for both. A write adds 1 to a key's data. */
#ifndef WRITES
#define WRITES 1
#endif
#ifndef MOVES
#define MOVES 2
#endif
#ifndef SPLITS
#define SPLITS 2
#endif
#define IN(set, k) ((set) >> (k) & 1)
#define AT(s, k)   (2 * (s) + (k))
#define FIRST(b)   ((b) == 2)
#define G(s, b)    AT(s, FIRST(b))
#define EXISTS(s, b) (bucket[G(s, b)] == (b))
#define LOCK(s, b) inside[3 * (s) + (b) - 1]
#define EACH(step) step(0); step(1)

mtype = { ACTIVE, MIGRATING, IMPORTING, MOVED };

/* Each shard's guards, by key. The keys of one guard have the same entries. */
byte bucket[4] = 3, epoch[4] = 1, move[4];
mtype state[4] = MOVED;
byte data[4], acknowledged[2], highest[2];
byte inside[6];  /* writers that hold each bucket's lock, by its name */
byte writes, moves, splits;
bit witnessed;

#define OWNS(s, k)   (state[AT(s, k)] == ACTIVE || state[AT(s, k)] == MIGRATING)
#define ONE_OWNER(k) !(OWNS(0, k) && OWNS(1, k))
#define WHOLE(k)     ((!OWNS(0, k) || data[AT(0, k)] == acknowledged[k]) && (!OWNS(1, k) || data[AT(1, k)] == acknowledged[k]))
#define RISES(k)     ((!OWNS(0, k) || epoch[AT(0, k)] >= highest[k]) && (!OWNS(1, k) || epoch[AT(1, k)] >= highest[k]))
#define COVERS(s)     ((bucket[AT(s, 0)] == 3) == (bucket[AT(s, 1)] == 3))

active proctype monitor() {
  bit one_owner, no_lost_write, epochs_rise, one_bucket, reached;
  atomic { !(ONE_OWNER(0) && ONE_OWNER(1) && WHOLE(0) && WHOLE(1) && RISES(0) && RISES(1) && COVERS(0) && COVERS(1)) || witnessed ->
    one_owner = ONE_OWNER(0) && ONE_OWNER(1); assert(one_owner);
    no_lost_write = WHOLE(0) && WHOLE(1); assert(no_lost_write);
    epochs_rise = RISES(0) && RISES(1); assert(epochs_rise);
    one_bucket = COVERS(0) && COVERS(1); assert(one_bucket);
    reached = witnessed; assert(!reached) }
}

/* enter(): find the bucket, lock its name, look again. At REPEATABLE READ the second look fails if the row has changed, which comes to the same. */
proctype writer() {
  bit s, k;
  byte b;
  do
  :: atomic { writes < WRITES -> writes++; if :: s = 0 :: s = 1 fi; if :: k = 0 :: k = 1 fi; b = bucket[AT(s, k)] }
     LOCK(s, b)++;
     if
#ifdef NO_SECOND_LOOK
     :: OWNS(s, k) ->
#else
     :: EXISTS(s, b) && OWNS(s, k) ->
#endif
        d_step { data[AT(s, k)]++; acknowledged[k]++; LOCK(s, b)--; s = 0; k = 0; b = 0 }
     :: else -> d_step { LOCK(s, b)--; s = 0; k = 0; b = 0 }
     fi
  od
}

#ifdef NO_FENCE_FOR_SPLIT
#define IDLE(s) true
#else
#define IDLE(s) (LOCK(s, bucket[AT(s, 0)]) + LOCK(s, bucket[AT(s, 1)]) == 0)
#endif
#ifdef NO_HIGHEST_EPOCH
#define LATER(a, b) (a)
#else
#define LATER(a, b) ((a) > (b) -> (a) : (b))
#endif
#define MAX(a, b) ((a) > (b) -> (a) : (b))
#ifdef NO_IDS_THROUGH_SPLIT
#define KEPT(s) 0
#else
#define KEPT(s) MAX(move[AT(s, 0)], move[AT(s, 1)])
#endif

/* A split or a merge, in one transaction. A move may have been recorded since it asked the catalog. */
inline split_or_merge(s) {
  d_step { splits < SPLITS && state[AT(s, 0)] == ACTIVE && state[AT(s, 1)] == ACTIVE && IDLE(s) -> splits++;
    bucket[AT(s, 0)] = 4 - bucket[AT(s, 0)]; bucket[AT(s, 1)] = 5 - bucket[AT(s, 1)];
    epoch[AT(s, 0)] = LATER(epoch[AT(s, 0)], epoch[AT(s, 1)]) + 1; epoch[AT(s, 1)] = epoch[AT(s, 0)];
    move[AT(s, 0)] = KEPT(s); move[AT(s, 1)] = move[AT(s, 0)];
    highest[0] = MAX(highest[0], epoch[AT(s, 0)]); highest[1] = MAX(highest[1], epoch[AT(s, 0)]) }
}

proctype admin() { do :: split_or_merge(0) :: split_or_merge(1) od }

#define TO (1 - from)
#define FREE(k) (!IN(b, k) || state[AT(TO, k)] == MOVED && move[AT(TO, k)] < id)
inline migrate(k) { if :: IN(b, k) -> state[AT(from, k)] = MIGRATING; move[AT(from, k)] = id :: else fi }
inline release(k) { if :: IN(b, k) -> state[AT(from, k)] = ACTIVE :: else fi }
inline abandon(k) { if :: IN(b, k) && state[AT(TO, k)] == IMPORTING -> state[AT(TO, k)] = MOVED :: else fi }
inline import(k) {
  if
  :: IN(b, k) -> bucket[AT(TO, k)] = b; state[AT(TO, k)] = IMPORTING; move[AT(TO, k)] = id; epoch[AT(TO, k)] = epoch[AT(from, k)]
#ifndef NO_CUT
  :: !IN(b, k) && bucket[AT(TO, k)] == 3 -> bucket[AT(TO, k)] = 3 - b
#endif
  :: else
  fi
}
inline cut_over(k) {
  if
  :: IN(b, k) -> data[AT(TO, k)] = data[AT(from, k)]; state[AT(from, k)] = MOVED; epoch[AT(from, k)]++;
       state[AT(TO, k)] = ACTIVE; epoch[AT(TO, k)]++; highest[k] = MAX(highest[k], epoch[AT(TO, k)])
  :: else
  fi
}

/* A driver that wakes up, after any time, to mark its bucket MIGRATING. Only the id in the guard can keep it out. */
proctype stale(bit from; byte b; byte id) {
  bit kept_out;
  d_step { EXISTS(from, b) && state[G(from, b)] == ACTIVE -> kept_out = move[G(from, b)] >= id; assert(kept_out) }
}

/* owner.pml shows that a cutover is as good as one step. */
proctype driver() {
  bit from, haunted;
  byte b, id;
  do
  :: atomic { moves < MOVES -> moves++; id = moves; if :: from = 0 :: from = 1 fi; if :: b = bucket[AT(from, 0)] :: b = bucket[AT(from, 1)] fi }
     if
     :: atomic { EXISTS(from, b) && state[G(from, b)] == ACTIVE -> EACH(migrate); if :: !haunted -> haunted = 1; run stale(from, b, id) :: skip fi }
        if
        :: d_step { FREE(0) && FREE(1) -> EACH(import) }
           if
           :: d_step { LOCK(from, b) == 0 -> EACH(cut_over) }
           :: d_step { EACH(release); EACH(abandon) }
           fi
        :: d_step { EACH(release) }
        fi
     :: skip
     fi
  od
}

inline delete(k) { data[AT(s, k)] = (IN(b, k) -> 0 : data[AT(s, k)]) }

/* A cleanup reads a guard, and deletes its rows at any later time. */
proctype cleanup() {
  bit s;
  byte b, id;
  atomic { if :: s = 0 :: s = 1 fi; if :: b = bucket[AT(s, 0)] :: b = bucket[AT(s, 1)] fi; state[G(s, b)] == MOVED -> id = move[G(s, b)] }
  d_step {
#ifdef NO_PIN_BY_NAME
    state[G(s, b)] == MOVED && move[G(s, b)] == id ->
#else
    EXISTS(s, b) && state[G(s, b)] == MOVED && move[G(s, b)] == id ->
#endif
#ifdef WITNESS
    witnessed = b == 1 && id > 0 && data[AT(s, 0)] > 0 && OWNS(s, 1) && move[AT(s, 1)] > id;
#endif
    EACH(delete) }
}

init { atomic { state[AT(0, 0)] = ACTIVE; state[AT(0, 1)] = ACTIVE; run writer(); run admin(); run driver(); run cleanup() } }
