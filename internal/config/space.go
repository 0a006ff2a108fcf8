package config

import (
	"slices"
	"strings"
	"time"
)

// Auto is the [auto] section: what serve does by itself.
type Auto struct {
	// The time between rounds; at least 100ms. Each round samples the tables, as `plan` does.
	Every Duration `toml:"every"`
	// What to even out: `"size"`, `"load"` or `"count"`.
	By string `toml:"by"`
	// Split any larger range or hash bucket, and merge neighbours that together are under an eighth of this.
	SplitAbove Bytes `toml:"split_above"`
	// Rebalance when a shard is over 10% from its share.
	Rebalance bool `toml:"rebalance"`
	// As --canary-pause of `rebalance`.
	CanaryPause Duration `toml:"canary_pause"`
	// As --canary-latency of `rebalance`.
	CanaryLatency Duration `toml:"canary_latency"`
}

// addSpace reads bucket_by, and the keys that depend on it.
func (c *Config) addSpace(doc *document, f file) error {
	if err := c.Tables.By.Set(f.BucketBy); err != nil {
		return doc.refuse("bucket_by").because("bucket_by is %q", f.BucketBy).Then("%v", err)
	}
	if c.Tables.By.Exhaustive() && c.DefaultShard != "" {
		return doc.refuse("default_shard").because("with bucket_by = %q every key has a bucket, so default_shard has no use", c.Tables.By).Then("delete default_shard")
	}
	auto := f.Auto
	auto.By = strings.ToLower(strings.TrimSpace(auto.By))
	switch {
	case auto.Every < Duration(100*time.Millisecond):
		return doc.refuse("auto", "every").because("every under [auto] is too short").Then(`give a time of at least "100ms", such as "5m"`)
	case !slices.Contains([]string{"size", "load", "count"}, auto.By):
		return doc.refuse("auto", "by").because("by is %q", f.Auto.By).Then(`set it to "size", "load" or "count"`)
	case auto.SplitAbove > 0 && !c.Tables.By.Intervals():
		return doc.refuse("auto", "split_above").because("a bucket that is one value cannot be split").Then("delete split_above; docs/guides/ranges.md describes bucket_by")
	case auto.SplitAbove > 0 && auto.SplitAbove < 8<<10:
		return doc.refuse("auto", "split_above").because("split_above is %s", auto.SplitAbove).Then(`give a size of at least "8kB", such as "10GB"`)
	case auto.SplitAbove > 0 || auto.Rebalance:
		c.Auto = &auto
	}
	return nil
}
