package cluster

import "github.com/bucketshift/bucketshift/internal/refusal"

// OwnerFault is what a failover or a restore has done to a bucket's ownership.
type OwnerFault string

// The faults.
const (
	TwoOwners OwnerFault = "two_owners"
	InDoubt   OwnerFault = "in_doubt" // its source has failed over, and may have lost the commit point
	NoOwner   OwnerFault = "no_owner" // its target has lost it
	Behind    OwnerFault = "behind"   // its one owner has gone back to an epoch that another shard has seen the end of
)

// OwnerFaults lists them all.
var OwnerFaults = []OwnerFault{TwoOwners, InDoubt, NoOwner, Behind}

// Unsettled is a bucket that needs recover. The JSON field and the metric have this name.
type Unsettled struct {
	Bucket  string         `json:"bucket"`
	Shard   string         `json:"shard"` // that has lost commits
	Kind    OwnerFault     `json:"kind"`
	Problem string         `json:"problem"`
	Remedy  string         `json:"remedy"`
	Advice  refusal.Advice `json:"advice,omitempty"` // the remedy in parts
	// NeedsOwner says that the guards show no owner, so a person must name one.
	NeedsOwner bool `json:"needs_owner,omitempty"`
}
