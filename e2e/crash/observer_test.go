package crash

import (
	"testing"
	"time"
)

// observe fails the test if the bucket is ever seen with two owners.
func (r *rig) observe(bucket string) {
	o := r.StartObserver(20*time.Millisecond, bucket)
	r.await("the observer to see an owner", func() bool { return o.Owned.Load() > 0 })
	r.t.Cleanup(func() {
		if o.Stop(); o.OwnedTwice.Load() > 0 {
			r.t.Errorf("two shards accepted writes for bucket %s at once, in %d of %d looks", bucket, o.OwnedTwice.Load(), o.Owned.Load())
		}
	})
}

func TestObserverNoticesTwoOwners(t *testing.T) {
	t.Parallel()
	r := quietRig(t, "")
	o := r.StartObserver(20*time.Millisecond, bucket)
	r.DB("s1").Exec("INSERT INTO bucketshift.guard (bucket, state, owner) VALUES ('42', 'ACTIVE', 's1')")
	r.await("the observer to see two owners", func() bool { return o.OwnedTwice.Load() > 0 })
}
