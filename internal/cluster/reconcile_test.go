package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
)

// The catalog routes bucket 42 to a, at epoch 1. Move 7 takes it to b.
func TestDifference(t *testing.T) {
	guard := func(state fence.State, owner, peer string, epoch int64, token string) []fence.Guard {
		return []fence.Guard{{Bucket: "42", State: state, Owner: owner, Peer: peer, Epoch: epoch, Move: 7, Token: token}}
	}
	gone, owner := guard(fence.Moved, "b", "b", 2, "token"), facts{guards: guard(fence.Active, "b", "", 2, "")}
	kept, slot := map[string]oldCopy{"42": {move: 7}}, []decoder.Slot{decoder.SlotOf("id", 7)}
	closed := facts{guard(fence.Moved, "b", "", 2, ""), map[string]oldCopy{"42": {move: 7, stray: true}}, nil}
	for name, test := range map[string]struct {
		shards map[string]facts
		listed string // the bucket of which the catalog has a copy on a
		want   string
	}{
		"no shard answers":        {listed: "42"},
		"the catalog is right":    {shards: map[string]facts{"a": {guards: guard(fence.Active, "a", "", 1, "")}}},
		"only the target answers": {shards: map[string]facts{"b": {guards: guard(fence.Importing, "a", "", 1, "")}}, want: "queued a to b"},
		"the source is migrating": {shards: map[string]facts{"a": {guards: guard(fence.Migrating, "a", "b", 1, "")}}, want: "route a, queued a to b"},
		"the slot is still there": {shards: map[string]facts{"a": {gone, kept, slot}, "b": owner}, want: "route b, queued a to b"},
		"an old copy is left":     {shards: map[string]facts{"a": {gone, kept, nil}, "b": owner}, want: "route b, moved a to b, copy on a"},
		"the old copy is listed":  {map[string]facts{"a": {gone, kept, nil}, "b": owner}, "42", "route b, moved a to b"},
		"the old copy is deleted": {shards: map[string]facts{"a": {guards: gone}, "b": owner}, want: "route b"},
		"recover has closed it":   {shards: map[string]facts{"a": closed, "b": owner}, want: "route b, copy on a"},
		"a value is never cut":    {map[string]facts{"a": {guards: gone}}, "41", ""},
	} {
		recorded := catalog.Recorded{Routes: []catalog.Route{{Bucket: "42", Shard: "a", Epoch: 1, State: "ACTIVE"}}}
		if test.listed != "" {
			recorded.Copies = []catalog.Listed{{Key: catalog.Key{Group: 7, Bucket: test.listed}, Shard: "a"}}
		}
		d := difference(keyspace.Space{Kind: keyspace.Integer}, "id", recorded, test.shards)
		var got []string
		for _, fix := range d.Routes {
			got = append(got, "route "+fix.Right.Shard)
		}
		for _, m := range d.Moves {
			got = append(got, fmt.Sprintf("%s %s to %s", m.Phase, m.Source, m.Target))
		}
		for _, c := range d.Found {
			got = append(got, "copy on "+c.Shard)
		}
		for shard := range d.Cut {
			got = append(got, "cut on "+shard)
		}
		if strings.Join(got, ", ") != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestOnlyAShardThatAnswersShowsACopyToBeCut(t *testing.T) {
	on := func(shard, bucket string) catalog.Listed {
		return catalog.Listed{Key: catalog.Key{Group: 7, Bucket: bucket}, Shard: shard}
	}
	shards := map[string]facts{"a": {guards: []fence.Guard{{Bucket: "..5"}, {Bucket: "5..10"}, {Bucket: "10.."}}}}
	cut := cutCopies([]catalog.Listed{on("a", "..10"), on("a", "10.."), on("b", "..10")}, shards)
	if got := fmt.Sprint(cut); got != "map[a:[{7 ..10}]]" {
		t.Errorf("got %s", got)
	}
}
