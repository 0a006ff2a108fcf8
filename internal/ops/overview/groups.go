package overview

import (
	"cmp"
	"context"
	"slices"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/verify"
)

// The most that a listing has.
const liveGroups, endedGroups, groupEvents = 100, 20, 500

// Group is a group, or a move that goes alone, with what can be done with it.
type Group struct {
	catalog.Group
	Members []catalog.Member `json:"members"`
	Offers  []Offer          `json:"offers"`
}

// Offer is an action, and how many buckets it would touch.
type Offer struct {
	Action  refusal.Action `json:"action"`
	Buckets int            `json:"buckets"`
}

// GroupList is as long whatever the number of moves: members that are alike are summed up.
type GroupList struct {
	Groups      []Group `json:"groups"`
	LiveGroups  int     `json:"live_groups"`
	LiveBuckets int     `json:"live_buckets"`
	LastEvent   int64   `json:"last_event"`
}

// Groups lists the live groups, first those that need a person and those that have begun, or else the groups that ended last.
func (s *Service) Groups(ctx context.Context, ended bool) (list GroupList, err error) {
	c := s.Cluster.Catalog
	if list.LastEvent, err = c.LastEvent(ctx); err != nil {
		return list, err
	}
	groups, err := c.LiveGroups(ctx)
	for _, g := range groups {
		list.LiveGroups, list.LiveBuckets = list.LiveGroups+1, list.LiveBuckets+g.LiveBuckets
	}
	slices.SortStableFunc(groups, func(a, b catalog.Group) int { return cmp.Compare(urgency(b), urgency(a)) })
	groups = groups[:min(len(groups), liveGroups)]
	if ended && err == nil {
		groups, err = c.EndedGroups(ctx, endedGroups)
	}
	if err == nil {
		list.Groups, err = s.describe(ctx, groups, catalog.Selection{Summed: true})
	}
	return list, err
}

func urgency(g catalog.Group) int {
	switch {
	case g.Stopped > 0:
		return 2
	case g.Admitted:
		return 1
	}
	return 0
}

func (s *Service) describe(ctx context.Context, groups []catalog.Group, which catalog.Selection) ([]Group, error) {
	which.Groups = seq.Map(groups, func(g catalog.Group) int64 { return g.ID })
	members, err := s.Goals.Select(ctx, which)
	of := map[int64][]catalog.Member{}
	for _, m := range members {
		of[m.Group] = append(of[m.Group], m)
	}
	described := make([]Group, len(groups))
	for i, g := range groups {
		described[i] = Group{g, append([]catalog.Member{}, of[g.ID]...), []Offer{}}
		for _, action := range goals.Actions {
			offer := Offer{Action: action}
			for _, m := range of[g.ID] {
				if goals.Touches(action, m, g.Tally, which.Move != 0) {
					offer.Buckets += m.Count
				}
			}
			if offer.Buckets > 0 {
				described[i].Offers = append(described[i].Offers, offer)
			}
		}
	}
	return described, err
}

// GroupDetail is a group with its history and its latest full comparison.
type GroupDetail struct {
	Group   Group                `json:"group"`
	History []catalog.GroupEvent `json:"history"`
	Report  *verify.Report       `json:"report"`
}

// Group reads one group with each of its members. Unless move is 0, it has only that member, and the actions that it takes by itself.
func (s *Service) Group(ctx context.Context, id, move int64) (detail GroupDetail, _ error) {
	c := s.Cluster.Catalog
	groups, err := c.Groups(ctx, []int64{id})
	if err != nil || len(groups) == 0 {
		return detail, cmp.Or(err, catalog.ErrNoSuchMove)
	}
	described, err := s.describe(ctx, groups, catalog.Selection{Move: move})
	if err != nil {
		return detail, err
	}
	detail.Group = described[0]
	if detail.History, err = c.GroupHistory(ctx, id, groupEvents); err == nil {
		detail.Report, err = c.Report(ctx, id)
	}
	return detail, err
}
