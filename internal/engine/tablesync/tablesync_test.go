package tablesync

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// shop is orders, the items that follow them, and partitioned events.
type shop struct {
	orders, items, events *schema.Table
	set                   *Set
	news                  News
}

func leaf(name string, oid uint32) *schema.Table {
	id := &schema.Column{Name: "id", Type: "bigint"}
	return &schema.Table{OID: oid, File: oid, Name: schema.Name{Object: name}, Role: schema.Moving, Columns: []*schema.Column{id}, Key: []*schema.Column{id}}
}

func published(first uint32) Entries { return func(oid uint32) uint32 { return first + oid } }

func newShop() *shop {
	paired := func(name string, oid uint32) *schema.Table {
		t := leaf(name, oid)
		t.OnTarget = leaf(name, oid+50)
		return t
	}
	s := &shop{orders: paired("orders", 1), items: paired("items", 2), events: paired("events", 3)}
	s.items.Follows = []*schema.ForeignKey{{Child: s.items, Parent: s.orders}}
	s.events.Kind, s.events.Partitions = "p", []*schema.Table{leaf("january", 4)}
	s.events.OnTarget.Kind, s.events.OnTarget.Partitions = "p", []*schema.Table{leaf("january", 54)}
	s.set = &Set{
		layout: &schema.Layout{Moving: []*schema.Table{s.orders, s.items, s.events}},
		tables: map[*schema.Table]*Table{}, unsaved: map[*schema.Table]bool{}, changed: map[*Chunk]bool{},
	}
	s.news = News{Source: published(100), Target: published(200), Now: 10}
	return s
}

// provenShop has one proven chunk in each table, and nothing unsaved.
func provenShop() *shop {
	s := newShop()
	s.set.Reconcile(s.news)
	s.set.EndCopying()
	for _, state := range s.set.tables {
		state.Chunks = []*Chunk{{Done: true, Proven: true, Compared: 5}}
	}
	clear(s.set.unsaved)
	s.set.invalidated, s.news.Now = nil, 20
	return s
}

// fate says what has become of a table of a proven shop.
func (s *shop) fate(t *schema.Table, found Change) string {
	state, redefined := s.set.Of(t), slices.Contains(found.Redefined, t)
	goesOn := !redefined && !state.Copying && state.Since == 10
	copies := state.Copying && state.Since == 20 && s.set.unsaved[t]
	var k *Chunk
	if len(state.Chunks) == 1 {
		k = state.Chunks[0]
	}
	switch {
	case k == nil && copies && redefined:
		return "anew"
	case k == nil:
	case copies && !redefined && k.ByDiff && !k.Done && !k.Proven && s.set.changed[k]:
		return "by-difference"
	case goesOn && k.Done && !k.Proven && s.set.changed[k] && s.set.unsaved[t]:
		return "compared"
	case goesOn && k.Done && k.Proven && !s.set.unsaved[t]:
		return "kept"
	case goesOn && k.Done && k.Proven:
		name := func(_ int, leaf *schema.Table) string { return leaf.Name.Object }
		return "pending:" + pg.List(found.Added[t], ",", name) + "/" + pg.List(found.Unseen[t], ",", name)
	}
	return fmt.Sprintf("%+v", state)
}

func TestReconcileSendsBackOnlyWhatHasChanged(t *testing.T) {
	newSlot := func(s *shop) { s.news.NewSlot, s.news.Source, s.news.Target = true, published(300), published(400) }
	partition := func(s *shop) { s.events.Partitions = append(s.events.Partitions, leaf("february", 5)) }
	for name, c := range map[string]struct {
		change func(*shop)
		want   string // orders, items, events
	}{
		"nothing":                 {func(*shop) {}, "kept kept kept"},
		"a parent's column":       {func(s *shop) { s.orders.Columns[0].Type = "integer" }, "anew anew kept"},
		"a follower's column":     {func(s *shop) { s.items.Columns[0].Number++ }, "kept anew kept"},
		"a column on the target":  {func(s *shop) { s.events.OnTarget.Columns[0].Shape = "x" }, "kept kept anew"},
		"the key":                 {func(s *shop) { s.items.Key = nil }, "kept anew kept"},
		"a rewrite":               {func(s *shop) { s.orders.File++ }, "anew anew kept"},
		"a rewrite on the target": {func(s *shop) { s.items.OnTarget.File++ }, "kept anew kept"},
		"published again":         {func(s *shop) { s.news.Source = published(300) }, "anew anew anew"},
		"DDL that was undone": {func(s *shop) {
			s.set.layout.Moving, s.news.Shown = s.set.layout.Moving[2:], map[string]bool{s.events.ID(): true}
		}, "kept kept anew"},
		"a deferrable constraint": {func(s *shop) { s.orders.Deferrables = []schema.Deferrable{{Name: "u"}} }, "compared kept kept"},
		"a foreign key":           {func(s *shop) { s.items.References = s.items.Follows }, "kept compared kept"},
		"a dropped partition":     {func(s *shop) { s.events.Partitions = nil }, "kept kept anew"},
		"a new partition":         {partition, "kept kept pending:february/"},
		"one on the target":       {func(s *shop) { s.events.OnTarget.Partitions = append(s.events.OnTarget.Partitions, leaf("march", 56)) }, "kept kept pending:/march"},
		"a new slot":              {newSlot, "by-difference by-difference by-difference"},
		"a new slot and rewrite":  {func(s *shop) { newSlot(s); s.items.File++ }, "by-difference anew by-difference"},
		"a new slot and leaf":     {func(s *shop) { newSlot(s); partition(s) }, "by-difference by-difference anew"},
	} {
		s := provenShop()
		c.change(s)
		found := s.set.Reconcile(s.news)
		got := s.fate(s.orders, found) + " " + s.fate(s.items, found) + " " + s.fate(s.events, found)
		if got != c.want || len(s.set.invalidated) != strings.Count(c.want, "anew") {
			t.Errorf("%s: %s, with %d tables invalidated; want %s", name, got, len(s.set.invalidated), c.want)
		}
		clear(s.set.unsaved)
		s.set.Reconcile(News{Source: s.news.Source, Target: s.news.Target, Now: 30})
		if len(s.set.unsaved) > 0 {
			t.Errorf("%s: it is found again", name)
		}
	}
}

func TestNewTablesCopyAndAreNotRedefined(t *testing.T) {
	s := newShop()
	found := s.set.Reconcile(s.news)
	if len(found.Redefined) > 0 || !slices.Equal(s.set.Copying(), s.set.layout.Moving) || s.set.Since(s.items) != 10 || s.set.Proven() {
		t.Errorf("%v are redefined, and %v copy from %v", found.Redefined, s.set.Copying(), s.set.Since(s.items))
	}
}

func TestANewSlotLeavesAChunkThatWasNeverLoadedToCopy(t *testing.T) {
	s := provenShop()
	empty, occupied := &Chunk{}, &Chunk{ByDiff: true}
	s.set.Of(s.orders).Chunks, s.news.NewSlot = []*Chunk{empty, occupied}, true
	s.set.Reconcile(s.news)
	if empty.ByDiff || !occupied.ByDiff {
		t.Errorf("by difference: the empty chunk %t, the occupied one %t", empty.ByDiff, occupied.ByDiff)
	}
}

func TestAComparisonThatWasSpoiledMeanwhileDoesNotCount(t *testing.T) {
	s := provenShop()
	k := s.set.Of(s.items).Chunks[0]
	s.set.Invalidate(k)
	began := k.Invalidations
	s.set.Invalidate(k)
	s.set.Prove(k, began, 7)
	if s.set.Proven() {
		t.Fatal("it has counted")
	}
	s.set.Prove(k, k.Invalidations, 7)
	if !s.set.Proven() || k.Compared != 7 {
		t.Errorf("the next one has not counted: %+v", k)
	}
}
