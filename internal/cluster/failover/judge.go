package failover

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// verdict is what is wrong with a bucket, and the next step towards one owner. Closing comes before opening.
type verdict struct {
	cluster.Unsettled
	snapshot snapshot
	lead     fact   // the shard that has, or last had, the newest rows
	close    []fact // owners that it has overtaken
	open     bool   // the lead must own the bucket again
	takeOver bool   // the lead has committed a cutover, and its target can take over as any client would have it
	offers   []fact // guards with an offer that must not be taken, or that a standby may have one for
	// obstacle is why recover cannot go on by itself.
	obstacle *refusal.Refusal
}

func (v verdict) sound() bool { return v.Kind == "" && v.offers == nil && !v.takeOver }

func (v verdict) leadIf(wanted bool) []fact {
	if wanted {
		return []fact{v.lead}
	}
	return nil
}

// cutOver reports whether the shard has committed a cutover, and has deleted no row since.
func (f fact) cutOver() bool { return f.State == fence.Moved && f.Token != "" }

// hasAllRows reports whether the shard has every row that it had as the owner. An earlier release's cleanup left the token.
func (f fact) hasAllRows() bool { return f.Owns() || f.cutOver() && (f.kept != 0 || f.intent) }

func (f fact) accepts(from fact) bool {
	return f.Is(fence.Importing, from.Move) && f.offer == fmt.Sprintf("%x", sha256.Sum256([]byte(from.Token)))
}

// latest finds the highest epoch. At equal epochs, an owner is later than the source that has cut over to it.
func (s snapshot) latest(among func(fact) bool) (best fact) {
	for _, f := range s {
		if among(f) && (f.Epoch > best.Epoch || f.Epoch == best.Epoch && (f.Owns() || f.cutOver() && !best.Owns())) {
			best = f
		}
	}
	return best
}

func (s snapshot) top() fact { return s.latest(func(fact) bool { return true }) }

// judge takes a snapshot that held at one instant. answers reports whether a shard has been read.
func judge(bucket string, s snapshot, answers func(shard string) bool) verdict {
	top, name := s.top(), refusal.Arg(bucket)
	v := verdict{snapshot: s, lead: s.latest(func(f fact) bool { return f.Owns() || f.cutOver() })}
	lead := v.lead
	found := func(kind cluster.OwnerFault, shard, format string, args ...any) {
		if v.Kind == "" {
			run := refusal.Run(refusal.Recover, "recover %s", name)
			v.Unsettled = cluster.Unsettled{Bucket: bucket, Shard: shard, Kind: kind, Problem: fmt.Sprintf(format, args...), Remedy: run.Text, Advice: refusal.Advice{run}}
		}
	}
	choose := func(why string) {
		v.obstacle = refusal.New(refusal.Refused, "%s", v.Problem).
			Then("%s; find the shard with the rows that you want, and %s", why, refusal.Run(refusal.Recover, "recover %s --owner SHARD", name))
		v.NeedsOwner, v.Remedy, v.Advice = true, v.obstacle.Remedy, v.obstacle.Advice
	}
	if open := seq.Filter(s, func(f fact) bool { return f.Owns() && !f.inDoubt }); len(open) > 1 {
		slices.SortStableFunc(open, func(a, b fact) int { return int(a.Epoch - b.Epoch) })
		each := seq.Map(open, func(f fact) string { return fmt.Sprintf("%s at epoch %d", f.shard, f.Epoch) })
		found(cluster.TwoOwners, open[0].shard, "two shards accept writes for bucket %s: %s", name, strings.Join(each, ", and "))
	}
	for _, f := range seq.Filter(s, fact.Owns) {
		switch {
		case f.inDoubt:
			found(cluster.InDoubt, f.shard, "bucket %s is in doubt, and refuses writes: %s has failed over, and may have lost its cutover to %s", name, f.shard, f.Peer)
		case f.Epoch < top.Epoch:
			found(cluster.Behind, f.shard, "%s owns bucket %s at epoch %d, and %s has seen epoch %d, so %[1]s has lost writes", f.shard, name, f.Epoch, top.shard, top.Epoch)
		}
		if f.shard != lead.shard {
			v.close = append(v.close, f)
		}
	}
	if slices.ContainsFunc(v.close, func(f fact) bool { return f.Epoch == lead.Epoch && lead.Owns() }) {
		v.close = nil
		choose("nothing shows which is the later owner")
	}
	if v.close != nil || v.obstacle != nil {
		return v
	}

	awaited := top.Owner
	switch {
	case lead.inDoubt && answers(awaited):
		awaited = lead.Peer
	case lead.Owns() && !lead.inDoubt && lead.Epoch == top.Epoch:
		// A restore keeps the timeline. It may have undone a commit point whose token a client still holds.
		if peer := s.on(lead.Peer); lead.State == fence.Migrating && lead.restarted && peer.Move == lead.Move && peer.offer != "" {
			v.offers = []fact{peer}
		}
		return v
	case top.Epoch == 1 && top.Move == 0: // an assign that is under way
		return v
	case lead.cutOver() && s.on(lead.Owner).accepts(lead):
		v.takeOver = true
		return v
	}
	if !answers(awaited) {
		if v.Kind != "" {
			v.obstacle = refusal.New(refusal.Failed, "%s; only %s can tell more", v.Problem, awaited).Then("bring %s back, and %s", awaited, refusal.Run(refusal.Recover, "recover %s", name))
		}
		return v
	}
	found(cluster.NoOwner, top.Owner, "no shard owns bucket %s: %s has lost it, as after a failover or a restore", name, top.Owner)
	if !lead.hasAllRows() || lead.Epoch < top.Epoch && top.Owner != lead.shard {
		choose("no shard is known to have all its rows, so a later backup of " + top.Owner + " may be better")
		return v
	}
	return v.opening(lead)
}

// opening is the verdict that a shard must own the bucket, once no other does.
func (v verdict) opening(owner fact) verdict {
	v.lead, v.obstacle = owner, nil
	v.close = seq.Filter(v.snapshot, func(f fact) bool { return f.Owns() && f.shard != owner.shard })
	if v.open = v.close == nil; !v.open {
		return v
	}
	v.offers = seq.Filter(v.snapshot, func(f fact) bool { return f.shard != owner.shard && (f.offer != "" || f.shard == owner.Peer) })
	if peer := v.snapshot.on(owner.Peer); peer.State == fence.Absent && (owner.inDoubt || owner.cutOver()) {
		peer.Bucket = v.Bucket
		v.offers = append(v.offers, peer)
	}
	return v
}
