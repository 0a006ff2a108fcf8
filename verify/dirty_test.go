package verify

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bucketshift/bucketshift/internal/engine/change"
	"github.com/bucketshift/bucketshift/internal/schema"
)

func newTable(name string) *schema.Table {
	columns := []*schema.Column{{Name: "id"}, {Name: "photo"}, {Name: "essay"}}
	return &schema.Table{Name: schema.Name{Schema: "app", Object: name}, Role: schema.Moving, Stored: columns, Key: columns[:1]}
}

// update leaves the named columns unchanged.
func update(t *schema.Table, key change.Key, unchanged ...string) *change.Change {
	c := &change.Change{Table: t, Key: key, Op: change.Update, Row: make([]change.Value, len(t.Stored))}
	for i, column := range t.Stored {
		if !slices.Contains(unchanged, column.Name) {
			c.Row[i].Kind = change.Text
		}
	}
	return c
}

// asked lists what a comparison would ask: each key, with a ! if it was removed, and the columns that need not be read.
func asked(d *Dirty) string {
	var keys []string
	for _, q := range d.Ask(nil) {
		for _, a := range q.Keys {
			key := string(a.Key) + strings.Repeat("!", one(a.Removed))
			for i, column := range q.Large {
				key += strings.Repeat("-"+column.Name, one(a.Equal&(1<<i) != 0))
			}
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return strings.Join(keys, " ")
}

func wantAsked(t *testing.T, d *Dirty, want string) {
	t.Helper()
	if got := asked(d); got != want || d.Count() != len(strings.Fields(want)) {
		t.Fatalf("%d keys are dirty: %q, want %q", d.Count(), got, want)
	}
}

// answer compares all dirty keys, and finds the problem in those that are named.
func answer(d *Dirty, problem Problem, differing ...change.Key) (found Findings) {
	for _, q := range d.Ask(nil) {
		for _, key := range q.Keys {
			a := Answer{Asked: key, Table: q.Table, Unread: key.Equal}
			if slices.Contains(differing, key.Key) {
				a.Difference = &Difference{Table: q.Table.String(), Key: key.Key.Show(q.Table), Problem: problem}
			}
			found.Answers = append(found.Answers, a)
		}
	}
	return found
}

func TestMarkRemembersThatAKeyMayHaveLeft(t *testing.T) {
	d, table := NewDirty(), newTable("t")
	for _, c := range []*change.Change{
		{Key: "1", Op: change.Insert}, {Key: "2", Op: change.Update}, {Key: "3", Op: change.Insert, Replaces: true},
		{Key: "4", Op: change.Reread}, {Key: "5", Op: change.Delete}, {Key: "5", Op: change.Update},
	} {
		c.Table = table
		d.Mark(c)
	}
	wantAsked(t, d, "1 2 3! 4! 5!")
	d.Judge(answer(d, Different, "5"), Terms{})
	wantAsked(t, d, "5") // the rows that refer to it have been looked for
}

func TestALargeValueIsSparedOnlyWhileNothingHasTouchedIt(t *testing.T) {
	d, table := NewDirty(), newTable("t")
	for _, key := range []change.Key{"1", "2", "3", "4", "5"} {
		d.Mark(update(table, key, "photo", "essay"))
	}
	d.Mark(update(table, "2", "essay"))
	d.Mark(update(table, "2", "photo", "essay"))
	d.Suspect(table, []change.Key{"3"})
	d.Add(change.List{Table: table, Kind: change.Changed, Keys: []change.Key{"4"}})
	d.Mark(&change.Change{Table: table, Key: "5", Op: change.Insert, Row: make([]change.Value, 3)})
	wantAsked(t, d, "1-photo-essay 2-essay 3 4 5")
}

func TestOnlyAMarkKeepsAPresumedKey(t *testing.T) {
	d, table := NewDirty(), newTable("t")
	d.Mark(update(table, "1"))
	d.Unstored()
	for _, key := range []change.Key{"1", "2", "3"} {
		d.Presume(update(table, key))
	}
	d.Presume(&change.Change{Table: table, Key: "4", Op: change.Delete})
	d.Presume(&change.Change{Table: table, Key: "5", Op: change.Delete, Skipped: true})
	wantAsked(t, d, "1 2 3 4! 5")
	d.Mark(update(table, "2"))
	d.Dismiss()
	wantAsked(t, d, "1 2")
	if lists, _ := d.Unstored(); len(lists) != 1 || !slices.Equal(lists[0].Keys, []change.Key{"2"}) {
		t.Errorf("the target gets %v", lists)
	}
}

func TestAnAnswerToASmallerQuestionClearsNothing(t *testing.T) {
	d, table := NewDirty(), newTable("t")
	d.Mark(update(table, "1", "photo"))
	d.Mark(update(table, "2"))
	d.Mark(update(table, "3", "photo"))
	found := answer(d, Different)
	d.Mark(update(table, "1"))
	d.Mark(&change.Change{Table: table, Key: "2", Op: change.Delete})
	d.Mark(update(table, "3", "photo"))
	d.Judge(found, Terms{})
	wantAsked(t, d, "1 2!")
}

func TestAKeyDiffersAfterThreeDrainsWithNoChange(t *testing.T) {
	d, table := NewDirty(), newTable("t")
	want := func(standing Standing) {
		t.Helper()
		listed, _ := d.Differences()
		if got := d.Standing(Every); got != standing || len(listed) != standing.Differing {
			t.Fatalf("it stands at %+v and lists %v, want %+v", got, listed, standing)
		}
	}
	differ := func(drained bool, standing Standing) {
		t.Helper()
		d.Judge(answer(d, Different, "1"), Terms{Drained: drained})
		want(standing)
	}
	d.Suspect(table, []change.Key{"1", "2"})
	want(Standing{Open: 2, Unasked: 2, Suspects: 2})
	differ(true, Standing{Open: 1, Suspects: 1})
	differ(true, Standing{Open: 1, Suspects: 1, Repeated: 1})
	d.Mark(update(table, "1"))
	want(Standing{Open: 1, Unasked: 1})
	differ(true, Standing{Open: 1})
	differ(false, Standing{Open: 1})
	differ(true, Standing{Open: 1, Repeated: 1})
	differ(false, Standing{Open: 1, Repeated: 1})
	differ(true, Standing{Differing: 1})
	d.Judge(answer(d, Different), Terms{})
	want(Standing{})
}

func TestDriftCountsAtOnceAndAllowedDriftIsCutShort(t *testing.T) {
	for allowed, want := range map[bool]int{false: 150, true: maxDriftListed} {
		d, shared := NewDirty(), newTable("users")
		shared.Role = schema.Shared
		keys := numbered(150, "")
		d.Suspect(shared, keys)
		d.Judge(answer(d, Drifted, keys...), Terms{AllowDrift: allowed})
		if got := d.Standing(Every); got != (Standing{Drifted: want}) {
			t.Errorf("allowed %t: %+v, want %d drifted", allowed, got, want)
		}
	}
}

func TestAForeignWriteBlocksEvenIfTheRowsMatch(t *testing.T) {
	d, table := NewDirty(), newTable("t")
	d.Name("7", table, "1", "1")
	d.Add(change.List{Table: table, Kind: change.MaybeForeign, Keys: []change.Key{"2"}})
	wantAsked(t, d, "2!")
	d.Judge(answer(d, Different), Terms{})
	listed, _ := d.Differences()
	if d.Standing(Every) != (Standing{Differing: 1}) || !reflect.DeepEqual(listed, []Difference{{Table: "app.t", Key: "(id)=(1)", Problem: Foreign, Bucket: new("7")}}) {
		t.Fatalf("it stands at %+v and lists %v", d.Standing(Every), listed)
	}
	d.ForgetForeign()
	lists, _ := d.Unstored()
	if d.Standing(Every) != (Standing{}) || slices.ContainsFunc(lists, func(list change.List) bool { return list.Kind == change.Foreign }) {
		t.Errorf("after a repair it stands at %+v and stores %v", d.Standing(Every), lists)
	}
}

func numbered(n int, suffix string) (keys []change.Key) {
	for i := range n {
		keys = append(keys, change.Key(strconv.Itoa(i)+suffix))
	}
	return keys
}

func TestShedGivesUpTheTableWithTheMostKeys(t *testing.T) {
	d, small, large := NewDirty(), newTable("small"), newTable("large")
	keys := numbered(maxDirtyBytes>>20, strings.Repeat("x", 1<<20))
	d.Mark(update(small, "1"))
	d.Suspect(large, keys[1:])
	if table, _, _ := d.Evict(); table != nil {
		t.Fatalf("%s is shed within the bound", table)
	}
	d.Name("7", large, keys[0])
	d.Add(change.List{Table: large, Kind: change.Removed, Keys: keys[:1]})
	table, shed, removed := d.Evict()
	if table != large || !slices.Equal(slices.Sorted(slices.Values(shed)), slices.Sorted(slices.Values(keys))) || !removed {
		t.Fatalf("%d keys of %v are shed; removed: %t", len(shed), table, removed)
	}
	wantAsked(t, d, "1")
	if table, _, _ := d.Evict(); table != nil || d.Suspects() != 0 || d.Standing(Every).Differing != 1 {
		t.Errorf("%v is shed next, with %d suspects left and %+v", table, d.Suspects(), d.Standing(Every))
	}
	if lists, _ := d.Unstored(); len(lists) != 2 || lists[0].Table != small || lists[1].Kind != change.Foreign {
		t.Errorf("the target gets %d lists, want the small table's and the foreign write", len(lists))
	}
}

func TestPagesHoldEveryKeyOnce(t *testing.T) {
	d := NewDirty()
	d.Suspect(newTable("a"), numbered(change.KeysPerPage-1, "a"))
	d.Suspect(newTable("b"), numbered(3, "b"))
	var sizes []int
	seen := map[change.Key]bool{}
	for _, page := range d.Pages() {
		sizes = append(sizes, page.Count())
		for _, q := range d.Ask(page) {
			for _, a := range q.Keys {
				seen[a.Key] = true
			}
		}
	}
	if !slices.Equal(sizes, []int{change.KeysPerPage, 2}) || len(seen) != d.Count() {
		t.Errorf("pages of %v ask for %d keys of %d", sizes, len(seen), d.Count())
	}
}

// storeLists is what a transaction of the pump does to the target's lists.
func storeLists(d *Dirty, stored []change.List) []change.List {
	lists, replace := d.Unstored()
	if replace {
		stored = slices.DeleteFunc(stored, func(list change.List) bool { return slices.Contains(DirtyReasons, list.Kind) })
	}
	return append(stored, lists...)
}

func TestStoredListsDoNotGrowWithKeysThatWereCleared(t *testing.T) {
	d, table := NewDirty(), newTable("t")
	var stored []change.List
	for _, key := range numbered(100, "") {
		d.Mark(update(table, key))
		stored = storeLists(d, stored)
		d.Judge(answer(d, Different), Terms{})
	}
	if len(stored) > 3 {
		t.Errorf("%d lists are stored for one key at a time", len(stored))
	}
}

func TestARestoredSetHasEveryKeyThatWasDirtyAtTheLastCommit(t *testing.T) {
	type row struct {
		table *schema.Table
		key   change.Key
	}
	tables, keys := []*schema.Table{newTable("a"), newTable("b")}, numbered(4, "")
	rapid.Check(t, func(t *rapid.T) {
		d := NewDirty()
		var stored []change.List
		// The rows that are dirty, and whether each may have left; and those that another writer has changed. Now, and at the last commit.
		dirty, foreign, committed, committedForeign := map[row]bool{}, map[row]bool{}, map[row]bool{}, map[row]bool{}
		draw := func(t *rapid.T) row {
			return row{rapid.SampledFrom(tables).Draw(t, "table"), rapid.SampledFrom(keys).Draw(t, "key")}
		}
		restore := func() *Dirty {
			restored := NewDirty()
			for _, list := range stored {
				restored.Restore(list)
			}
			return restored
		}
		rowsOf := func(d *Dirty) map[row]bool {
			rows := map[row]bool{}
			for _, q := range d.Ask(nil) {
				for _, a := range q.Keys {
					rows[row{q.Table, a.Key}] = a.Removed
				}
			}
			return rows
		}
		t.Repeat(map[string]func(*rapid.T){
			"change": func(t *rapid.T) {
				r, op := draw(t), rapid.SampledFrom([]change.Op{change.Insert, change.Update, change.Delete}).Draw(t, "op")
				c := &change.Change{Table: r.table, Key: r.key, Op: op, Uncertain: rapid.Bool().Draw(t, "uncertain")}
				if c.Uncertain {
					d.Presume(c)
				}
				if !c.Uncertain || rapid.Bool().Draw(t, "concerns") {
					d.Mark(c)
					dirty[r] = dirty[r] || op == change.Delete
				}
				d.Dismiss()
			},
			"add": func(t *rapid.T) {
				r, kind := draw(t), rapid.SampledFrom(append([]change.Reason{change.Foreign}, DirtyReasons...)).Draw(t, "kind")
				if kind == change.Foreign {
					d.Name("7", r.table, r.key)
					foreign[r] = true
					return
				}
				d.Add(change.List{Table: r.table, Kind: kind, Keys: []change.Key{r.key}})
				dirty[r] = dirty[r] || kind != change.Changed
			},
			"suspect": func(t *rapid.T) {
				r := draw(t)
				d.Suspect(r.table, []change.Key{r.key})
				removed := dirty[r]
				dirty[r] = removed
			},
			"compare": func(t *rapid.T) {
				differing := rapid.SliceOfN(rapid.SampledFrom(keys), 0, 3).Draw(t, "differing")
				d.Judge(answer(d, Different, differing...), Terms{})
				maps.DeleteFunc(dirty, func(r row, _ bool) bool { return !slices.Contains(differing, r.key) })
				for r := range dirty {
					dirty[r] = false
				}
			},
			"commit": func(*rapid.T) {
				stored, committed, committedForeign = storeLists(d, stored), maps.Clone(dirty), maps.Clone(foreign)
			},
			"crash": func(*rapid.T) {
				d = restore()
				dirty, foreign = rowsOf(d), maps.Clone(committedForeign)
			},
			"": func(t *rapid.T) {
				if got := rowsOf(d); !maps.Equal(got, dirty) || d.Count() != len(dirty) {
					t.Fatalf("%d keys are dirty: %v, want %v", d.Count(), got, dirty)
				}
				restored := restore()
				rows := rowsOf(restored)
				for r, removed := range committed {
					if got, ok := rows[r]; !ok || removed && !got {
						t.Fatalf("a crash now gives back %v of %v", rows, committed)
					}
				}
				if got := restored.Standing(Every).Differing; got != len(committedForeign) {
					t.Fatalf("a crash now gives back %d foreign writes of %d", got, len(committedForeign))
				}
			},
		})
	})
}
