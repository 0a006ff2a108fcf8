package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Placement is one [placement.SHARD] section: what plans may put on a shard.
type Placement struct {
	// Its share relative to other shards, each of which has 1 unless set; 0.001 to 1,000,000.
	Weight *float64 `toml:"weight"`
	// The most that its buckets and old copies may take, as a plan measures them.
	Capacity Bytes `toml:"capacity"`
	// It takes no new buckets.
	Closed bool `toml:"closed"`
}

func (c *Config) addPlacement(doc *document, f file) (err error) {
	c.Placement = f.Placement
	for _, name := range slices.Sorted(maps.Keys(f.Placement)) {
		if !slices.Contains(c.ShardNames(), name) {
			return doc.refuse("placement", name).because("%q is not a shard", name).Then("use one of %s", strings.Join(c.ShardNames(), ", "))
		}
		if w := f.Placement[name].Weight; w != nil && !(*w >= 0.001 && *w <= 1e6) {
			return doc.refuse("placement", name, "weight").because("the weight of %s is %g, which is out of range", name, *w).
				Then("give one from 0.001 to 1000000; for a shard that takes no buckets, set closed = true")
		}
	}
	if c.Pinned, err = buckets(doc, "pinned", f.Pinned); err != nil {
		return err
	}
	c.Isolated, err = buckets(doc, "isolated", f.Isolated)
	return err
}

func buckets(doc *document, key string, value any) (out []string, err error) {
	if value == nil {
		return nil, nil
	}
	for _, item := range listed(value) {
		switch item.(type) {
		case string, int64:
			out = append(out, fmt.Sprint(item))
		default:
			return nil, doc.refuse(key).because("%s holds something that is not a bucket", key).Then(`write a list such as %s = [42, "acme"]`, key)
		}
	}
	return out, nil
}
