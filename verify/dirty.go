package verify

import (
	"sync"

	"github.com/bucketshift/bucketshift/internal/change"
	"github.com/bucketshift/bucketshift/internal/schema"
)

const (
	maxDirtyBytes = 48 << 20
	entryBytes    = 120
	// A key that differs is only late, until it has done so after this many drains with no change in between.
	// Two would do for the row itself; the third is for the rows that it follows or refers to.
	strikesToConfirm = 3
)

// entry is a key that has yet to be shown equal.
type entry struct {
	touch   uint64          // which mark set it last
	at      change.Position // the target must have applied this much before a comparison counts
	removed bool            // it was deleted from the target, where other rows may still refer to it
	suspect bool
	strikes int
	found   *Difference
}

// dirtySet is fed before the applier, so a faulty applier cannot hide a key.
type dirtySet struct {
	mu       sync.Mutex
	tracking bool // false before the first comparison, and after an overflow
	keys     map[*schema.Table]map[change.Key]entry
	touched  map[*schema.Table]bool
	head     change.Position
	touches  uint64
	bytes    int
	count    int
	suspects int
}

func (d *dirtySet) reset(tracking bool) {
	d.tracking, d.bytes, d.count, d.suspects = tracking, 0, 0, 0
	d.keys, d.touched = map[*schema.Table]map[change.Key]entry{}, map[*schema.Table]bool{}
}

func (d *dirtySet) put(t *schema.Table, key change.Key, e entry) {
	if !d.tracking {
		return
	}
	d.drop(t, key)
	if d.keys[t] == nil {
		d.keys[t] = map[change.Key]entry{}
	}
	d.keys[t][key] = e
	d.count++
	if e.suspect {
		d.suspects++
	}
	if d.bytes += entryBytes + len(key); d.bytes > maxDirtyBytes {
		d.reset(false)
	}
}

func (d *dirtySet) drop(t *schema.Table, key change.Key) {
	e, ok := d.keys[t][key]
	if !ok {
		return
	}
	delete(d.keys[t], key)
	d.count, d.bytes = d.count-1, d.bytes-entryBytes-len(key)
	if e.suspect {
		d.suspects--
	}
}

func (d *dirtySet) mark(t *schema.Table, key change.Key, removed bool) {
	if d.tracking {
		d.touches++
		d.touched[t] = true
		d.put(t, key, entry{touch: d.touches, at: d.head, removed: removed || d.keys[t][key].removed})
	}
}

// due lists the keys whose changes have been applied, and counts the touches so far.
func (d *dirtySet) due(t *schema.Table, applied change.Position) (keys []change.Key, touches uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	keys = make([]change.Key, 0, len(d.keys[t]))
	for key, e := range d.keys[t] {
		if e.at.Compare(applied) <= 0 {
			keys = append(keys, key)
		}
	}
	return keys, d.touches
}

// untouchedSince copies the entries of one page. A copy of the whole set would double its memory.
func (d *dirtySet) untouchedSince(t *schema.Table, keys []change.Key, touches uint64) map[change.Key]entry {
	d.mu.Lock()
	defer d.mu.Unlock()
	entries := make(map[change.Key]entry, len(keys))
	for _, key := range keys {
		if e, ok := d.keys[t][key]; ok && e.touch <= touches {
			entries[key] = e
		}
	}
	return entries
}

// Mark makes a batch's keys dirty. A source snapshot must see the batch by now, and the applier not yet have it.
func (v *Verifier) Mark(batch *change.Batch) {
	v.dirty.mu.Lock()
	defer v.dirty.mu.Unlock()
	v.dirty.head = batch.To
	for i := range batch.Changes {
		v.dirty.mark(batch.Changes[i].Table, batch.Changes[i].Key, false)
	}
}

// Touched makes keys dirty that the applier writes of its own accord.
func (v *Verifier) Touched(t *schema.Table, keys []change.Key, removed bool) {
	v.dirty.mu.Lock()
	defer v.dirty.mu.Unlock()
	for _, key := range keys {
		v.dirty.mark(t, key, removed)
	}
}

// suspect adds keys that are not dirty already.
func (d *dirtySet) suspect(t *schema.Table, keys []change.Key) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range keys {
		e := d.keys[t][key]
		// A new touch, so that a comparison under way, which may have seen an earlier state, cannot clear it.
		d.touches++
		e.touch, e.at, e.suspect = d.touches, d.head, true
		d.put(t, key, e)
	}
}
