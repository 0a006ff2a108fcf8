// Package home looks after tables that are written on one shard and kept current on all others.
//
// PostgreSQL does the replicating. Each home has one publication, of its tables leaf by leaf, and each other shard one
// subscription to it. The publication also holds the home's row of bucketshift.home_mark, which is a watermark.
//
// A subscription resumes after a failover or a restore as if nothing had been lost. So each subscriber records the histories of
// both servers under which its copy was last known to be right, and under any other the copy is compared and repaired.
package home

import (
	"crypto/sha256"
	"fmt"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Shards lists the homes that the rules name.
func Shards(tables config.Tables) (homes []string) {
	for _, rule := range tables.Rules {
		if rule.Home != "" {
			homes = append(homes, rule.Home)
		}
	}
	return seq.Distinct(homes)
}

// publication is the name of each home's publication, and the prefix of the cluster's subscriptions and their slots.
func publication(cluster string) string { return "bucketshift_home_" + cluster }

// subscriptionName names a subscription and its slot. It hashes the shards' names: they may share a server, and a slot's name allows few characters.
func subscriptionName(cluster, home, shard string) string {
	sum := sha256.Sum256([]byte(home + " " + shard))
	return fmt.Sprintf("%s_%x", publication(cluster), sum[:6])
}

var watermarks = schema.Name{Schema: "bucketshift", Object: "home_mark"}

// HistorySQL names a database's present history. That changes with a promotion, a restart and a new database.
// A restored disk keeps its timeline, so only its start shows it. It is NULL on a standby.
const HistorySQL = `(SELECT bucketshift.timeline() || ' ' || extract(epoch FROM pg_postmaster_start_time()) || ' ' || oid
	FROM pg_database WHERE datname = current_database())`
