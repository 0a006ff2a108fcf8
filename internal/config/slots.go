package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Sees is what the reader of a logical slot that is not bucketshift's is to see of a move.
type Sees string

// The values of sees.
const (
	// Application is for a reader that follows every shard. It sees neither the copy of a bucket nor its deletion.
	Application Sees = "application"
	// Everything is for a reader that mirrors one shard, and so sees buckets arrive and leave.
	Everything Sees = "everything"
	// Marked is for a reader that bucketshift cannot check. It gets the copies and deletes with an origin, and decides for itself.
	Marked Sees = "marked"
)

// writtenSlot is one [slots.NAME] section.
type writtenSlot struct {
	// `"application"` if its reader follows all shards and must see only the application's writes; `"everything"` if it
	// mirrors one shard; `"marked"` if it filters by replication origin itself. Required.
	Sees string `toml:"sees"`
}

var slotName = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

func (c *Config) addSlots(doc *document, f file) error {
	for _, written := range slices.Sorted(maps.Keys(f.Slots)) {
		at := doc.refuse("slots", written)
		name, sees := strings.ToLower(written), Sees(strings.ToLower(f.Slots[written].Sees))
		switch {
		case !slotName.MatchString(name):
			return at.because("%q is not a valid name for a replication slot", written).Then("use the slot_name that pg_replication_slots shows")
		case !slices.Contains([]Sees{Application, Everything, Marked}, sees):
			return at.because("sees is missing or invalid for slot %s", name).Then("write sees = %q, %q or %q", Application, Everything, Marked)
		case c.Slots[name] != "":
			return at.because("slot %s is listed twice", name).Then("keep one of the two")
		}
		c.Slots[name] = sees
	}
	return nil
}

// CurrentSlots is [slots] as the file has it now, so that a remedy reaches a process that is running. A file
// that cannot be read, as while it is edited, counts as unchanged.
func (c *Config) CurrentSlots() map[string]Sees {
	if now, err := Load(c.Path); err == nil {
		return now.Slots
	}
	return c.Slots
}
