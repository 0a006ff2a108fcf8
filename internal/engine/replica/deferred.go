package replica

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/bucketshift/bucketshift/applier"
	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/engine/tablesync"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// During the copy, the stream shows keys whose bucket it does not know and that the target lacks so far. Such a key matters only if a chunk
// brings its row, and only a chunk that began before the change can. So the keys are stored in numbered lists, and each list is
// probed once those chunks have ended. A neighbour's key then costs the target one probe.

// The lists that are probed at a time stay within these bounds, and within the budget of locks. Each holds one table's keys of one batch.
const listsPerProbe, bytesPerProbe = 1000, 1 << 20

// deferred knows which lists can be probed. The workers that copy use it too.
type deferred struct {
	mu      sync.Mutex
	last    int64                      // the number of the latest list on the target
	loading map[*tablesync.Chunk]int64 // what that was when each began

	// The lists that are still to be probed lie between these numbers. Only the replica's goroutine uses them.
	probed, upTo int64
	keys         int // in those lists, as far as this attempt has stored them
}

// stored is told of the latest list that has committed. waiting says that it may be one to probe.
func (d *deferred) stored(last int64, waiting bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last = last
	if waiting {
		d.upTo = last
	}
}

// begin is called before chunks take their snapshots, and what it returns once they have committed.
func (d *deferred) begin(chunks ...*tablesync.Chunk) (end func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.loading == nil {
		d.loading = map[*tablesync.Chunk]int64{}
	}
	for _, k := range chunks {
		d.loading[k] = d.last
	}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		for _, k := range chunks {
			delete(d.loading, k)
		}
	}
}

// ready is the number of the latest list that no running chunk is older than.
func (d *deferred) ready() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	ready := min(d.last, d.upTo)
	for _, began := range d.loading {
		ready = min(ready, began)
	}
	return ready
}

// deferKeys has the next transaction store the keys of changes that may be a neighbour's.
func (r *Replica) deferKeys(changes map[*schema.Table][]*change.Change, committed time.Time) {
	var lists []change.List
	for t, all := range changes {
		plain, unguarded := change.List{Table: t, Kind: change.Unprobed}, change.List{Table: t, Kind: change.Unprobed, At: committed}
		for _, c := range all {
			if c.Skipped && c.Op == change.Delete && t.Follows == nil {
				unguarded.Keys = append(unguarded.Keys, c.Key)
			} else {
				plain.Keys = append(plain.Keys, c.Key)
			}
		}
		lists, r.deferred.keys = append(lists, plain, unguarded), r.deferred.keys+len(all)
	}
	if lists = slices.DeleteFunc(lists, func(list change.List) bool { return len(list.Keys) == 0 }); len(lists) > 0 {
		r.lists.Add(&r.unsent, lists)
		r.deferred.upTo = r.lists.Last()
	}
}

// probeDeferred takes some lists that are ready, has those of their keys read again that a chunk has brought,
// and drops the lists. It reports whether there were any.
func (r *Replica) probeDeferred(ctx context.Context) (bool, error) {
	from, through := r.deferred.probed, r.deferred.ready()
	if from >= through {
		return false, nil
	}
	kinds := []change.Reason{change.Unprobed}
	var lists []tablesync.Stored
	err := r.write(ctx, func(tx *pipeline.Tx) error {
		r.lists.Read(&tx.Pipeline, kinds, from, through, listsPerProbe, bytesPerProbe, func(list tablesync.Stored) { lists = append(lists, list) })
		if err := tx.Flush(ctx); err != nil {
			return err
		}
		var locks schema.LockTally
		for i, list := range lists {
			if locks.Add(list.Table); i+1 == listsPerProbe || list.BytesSoFar >= bytesPerProbe || locks.Count >= schema.LocksByKey {
				lists, through = lists[:i+1], list.N
				break
			}
		}
		brought := make([][]change.Key, len(lists))
		for i, list := range lists {
			r.verifier.AskPresent(&tx.Pipeline, list.Table, list.Keys, func(n int, _ string) { brought[i] = append(brought[i], list.Keys[n]) })
		}
		if err := tx.Flush(ctx); err != nil {
			return err
		}
		for i, list := range lists {
			r.applier.AddPending(tx, list.Table, brought[i], applier.Pending{Followers: len(list.Table.Followers) > 0, Skipped: list.At})
		}
		r.lists.Drop(&tx.Pipeline, kinds, from, through)
		return nil
	})
	for _, list := range lists {
		r.deferred.keys = max(0, r.deferred.keys-len(list.Keys))
	}
	r.deferred.probed = through
	return true, err
}
