// Package failover keeps a bucket to one owner when a shard loses its latest commits, by a promotion or a restore.
//
//	standbys.go  waits until a shard's standbys have what must not be lost
//	hosts.go     asks each host of a shard's URL; waive.go lets a move do without one
//	demoted.go   drops the slots that a primary keeps when it becomes a standby
//	facts.go     reads what every shard says of a bucket, as of one instant
//	segments.go  does so for intervals, which the shards may cut differently
//	judge.go     decides what is wrong with that, and who must own the bucket; it is pure
//	recover.go   acts on it; guards.go has the statements
//	moves.go     gives the catalog back the moves whose last steps a shard has lost
//
// Every change is a compare-and-set on what was read, so any number of processes may recover at once, beside drivers.
package failover

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/home"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

const (
	askTimeout = 10 * time.Second
	// If a bucket's guards differ in this many readings in a row, another process is changing them.
	maxReadings = 5
)

// fact is what one shard has recorded about a bucket.
type fact struct {
	fence.Guard
	shard     string
	inDoubt   bool   // a cutover may have committed on an earlier timeline
	intent    bool   // the shard has recorded that a cutover of this move may commit
	restarted bool   // the server has restarted since the move's driver last claimed it
	offer     string // the hash of the token that would take it over, in hex
	kept      int64  // the move that has left an old copy, or 0
	importing bool   // its move has a checkpoint here
}

// snapshot is what the shards that answer say of a bucket, in the order of their names.
type snapshot []fact

func (s snapshot) on(shard string) fact {
	if i := slices.IndexFunc(s, func(f fact) bool { return f.shard == shard }); i >= 0 {
		return s[i]
	}
	return fact{shard: shard}
}

// History names a server's present history. It changes with each restart and each promotion.
func History(ctx context.Context, q pg.Querier, server string) (history string, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return scanHistory(q.QueryRow(ctx, selectHistory), server)
}

const selectHistory = `SELECT coalesce(` + home.HistorySQL + `, '')`

func scanHistory(row pgx.Row, server string) (history string, err error) {
	if err = row.Scan(&history); err == nil && history == "" { // its guards are behind, and would look like lost commits
		return "", refusal.New(refusal.Failed, "%s is a standby", server).Then("list all its hosts in its URL, with target_session_attrs=read-write")
	}
	return history, pg.Unreachable(server, err)
}

// readFacts reads one shard on one connection. nil stands for all buckets.
func readFacts(ctx context.Context, conn *pgx.Conn, shard string, buckets []string) (facts []fact, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var batch pgx.Batch
	batch.Queue(selectHistory)
	batch.Queue(`
		SELECT g.bucket, g.state, g.frozen, g.epoch, g.owner, g.move_id, coalesce(g.token, ''), coalesce(c.peer, ''),
		       CASE g.state WHEN 'MIGRATING' THEN bucketshift.in_doubt(g) ELSE false END, m.bucket IS NOT NULL,
		       c.started IS DISTINCT FROM pg_postmaster_start_time(),
		       coalesce(CASE g.state WHEN 'IMPORTING' THEN encode(o.token_hash, 'hex') END, ''),
		       coalesce(k.move_id, 0), p.move_id IS NOT NULL
		  FROM bucketshift.guard g
		  LEFT JOIN bucketshift.claim c ON c.move_id = g.move_id
		  LEFT JOIN bucketshift.checkpoint p ON p.move_id = g.move_id
		  LEFT JOIN bucketshift.mark m ON m.bucket = g.bucket AND m.move_id = g.move_id
		  LEFT JOIN bucketshift.offer o ON o.bucket = g.bucket AND o.move_id = g.move_id
		  LEFT JOIN bucketshift.old_copy k ON k.bucket = g.bucket
		 WHERE $1::text[] IS NULL OR g.bucket = ANY ($1)`, buckets)
	results := conn.SendBatch(ctx, &batch)
	defer results.Close()
	if _, err := scanHistory(results.QueryRow(), shard); err != nil {
		return nil, err
	}
	rows, _ := results.Query()
	f := fact{shard: shard}
	_, err = pgx.ForEachRow(rows, []any{
		&f.Bucket, &f.State, &f.Frozen, &f.Epoch, &f.Owner, &f.Move, &f.Token, &f.Peer, &f.inDoubt, &f.intent, &f.restarted, &f.offer, &f.kept, &f.importing,
	}, func() error {
		facts = append(facts, f)
		return nil
	})
	return facts, err
}

// reader asks the shards. One that has failed is not asked again, so it is waited for only once.
type reader struct {
	cluster *cluster.Cluster
	silent  map[string]error
}

// answers reports whether a shard can be asked: it has not failed, and the configuration still lists it.
func (r *reader) answers(shard string) bool {
	return r.silent[shard] == nil && slices.Contains(r.cluster.Config.ShardNames(), shard)
}

// onShard gives work one connection, and so one history of the server.
func (r *reader) onShard(ctx context.Context, name string, work func(conn *pgx.Conn) error) error {
	shard, err := r.cluster.Shard(ctx, name)
	if err != nil {
		return err
	}
	connecting, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	// The pool's connections may lead to the server that has just failed. One that fails the ping is closed, so this loop ends.
	for {
		conn, err := shard.DB.Acquire(connecting)
		if err != nil {
			return pg.Unreachable(name, err)
		}
		if conn.Ping(connecting) == nil {
			defer conn.Release()
			return work(conn.Conn())
		}
		conn.Release()
	}
}

// read asks all shards, each under its own snapshot. nil stands for all buckets.
func (r *reader) read(ctx context.Context, buckets []string) []fact {
	buckets = r.cluster.Space.Related(buckets)
	names := seq.Distinct(seq.Filter(r.cluster.Config.ShardNames(), r.answers))
	facts, failed := cluster.GatherFrom(ctx, r.cluster, names, func(ctx context.Context, shard *cluster.Shard) (facts []fact, err error) {
		err = r.onShard(ctx, shard.Name, func(conn *pgx.Conn) (err error) {
			facts, err = readFacts(ctx, conn, shard.Name, buckets)
			return err
		})
		return facts, err
	})
	maps.Copy(r.silent, failed)
	return slices.Concat(seq.Map(names, func(name string) []fact { return facts[name] })...)
}

func byName(facts []fact) map[string]snapshot {
	snapshots := make(map[string]snapshot, len(facts))
	for _, f := range facts {
		snapshots[f.Bucket] = append(snapshots[f.Bucket], f)
	}
	return snapshots
}

// snapshots are by bucket, or by segment.
func (r *reader) snapshots(facts []fact, buckets []string) map[string]snapshot {
	if r.cluster.Space.Intervals() {
		return segmentsOf(r.cluster.Space, facts, buckets)
	}
	return byName(facts)
}

// consistent keeps those of the snapshots that are wanted, and that held at one instant. Guards never
// return to an earlier value, so two readings that agree show such an instant, whatever moves are under way.
func (r *reader) consistent(ctx context.Context, snapshots map[string]snapshot, wanted func(snapshot) bool) map[string]snapshot {
	held := map[string]snapshot{}
	for range maxReadings {
		var again []string
		for bucket, s := range snapshots {
			if wanted(s) {
				again = append(again, bucket)
			}
		}
		if again == nil {
			break
		}
		now := r.snapshots(r.read(ctx, again), again)
		maps.DeleteFunc(now, func(bucket string, s snapshot) bool {
			same := slices.Equal(s, snapshots[bucket])
			if same && wanted(s) {
				held[bucket] = s
			}
			return same
		})
		snapshots = now
	}
	return held
}
