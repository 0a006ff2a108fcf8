package server

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/overview"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/verify"
)

const recentMoves, listedUnsettled = 20, 100

func (s *server) health(w http.ResponseWriter, r *http.Request) {
	if err := s.control.Catalog.Ping(r.Context()); err != nil {
		cause := refusal.From(err)
		writeProblem(w, newProblem(http.StatusServiceUnavailable, "the catalog does not answer: "+cause.Problem, cause.Remedy))
		return
	}
	if err := s.service.Outdated(); err != nil {
		writeProblem(w, newProblem(http.StatusServiceUnavailable, refusal.From(err).Problem, refusal.From(err).Remedy))
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintln(w, "ok")
}

func (s *server) status(r *http.Request) (cluster.Status, error) {
	var bucket *string
	if query := r.URL.Query(); query.Has("bucket") {
		canonical, err := s.control.Cluster.Canon(r.Context(), query.Get("bucket"))
		if err != nil {
			return cluster.Status{}, err
		}
		bucket = &canonical
	}
	staying := make(chan string, 1) // at once, so that a silent shard is waited for only once
	go func() { staying <- s.control.Overview.StayingBehind(r.Context()) }()
	read, outdated := s.control.Overview.Status, s.service.Outdated()
	if outdated != nil { // the catalog may be another one by now
		read = s.control.Overview.Uncorrected
	}
	status, err := read(r.Context(), bucket)
	if warning := <-staying; warning != "" {
		status.Warnings = append(status.Warnings, warning)
	}
	if r.URL.Query().Has("brief") {
		status.Moves = []catalog.Move{}
	}
	if outdated != nil {
		status.Warnings = append(status.Warnings, refusal.From(outdated).Problem)
	}
	return status, err
}

type serverList struct {
	Silent         []overview.Silence  `json:"silent"`
	Outdated       *string             `json:"outdated"`
	OutdatedRemedy string              `json:"outdated_remedy,omitempty"`
	ConfiguredAt   time.Time           `json:"configured_at"`
	Closed         []string            `json:"closed"`
	Unsettled      []cluster.Unsettled `json:"unsettled"`
}

// servers has what must be seen within seconds. The unsettled buckets are those that the service has found, so no guard is read.
func (s *server) servers(r *http.Request) (serverList, error) {
	cfg := s.control.Config
	list := serverList{Silent: s.control.Overview.Silent(r.Context()), ConfiguredAt: s.service.Since}
	list.Closed = slices.DeleteFunc(cfg.ShardNames(), func(name string) bool { return !cfg.Placement[name].Closed })
	unsettled, _ := s.service.Recovery.Totals()
	list.Unsettled = append([]cluster.Unsettled{}, unsettled[:min(len(unsettled), listedUnsettled)]...)
	if err := s.service.Outdated(); err != nil {
		list.Outdated, list.OutdatedRemedy = &refusal.From(err).Problem, refusal.From(err).Remedy
	}
	return list, nil
}

type moveList struct {
	Moves  []catalog.Move  `json:"moves"`
	Groups []catalog.Group `json:"groups"`
}

// moves asks only the catalog, and lists no routes, so it is cheap to poll.
func (s *server) moves(r *http.Request) (moveList, error) {
	moves, err := s.control.Catalog.Recent(r.Context(), recentMoves)
	if err != nil {
		return moveList{}, err
	}
	groups, err := s.control.Catalog.RecentGroups(r.Context(), recentMoves)
	return moveList{moves, groups}, err
}

type moveDetail struct {
	Move   catalog.Move   `json:"move"`
	Report *verify.Report `json:"report"`
}

func (s *server) oneMove(r *http.Request) (detail moveDetail, err error) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err == nil {
		detail.Move, detail.Report, err = s.control.Overview.Detail(r.Context(), id)
	}
	if _, unreadable := errors.AsType[*strconv.NumError](err); unreadable || errors.Is(err, catalog.ErrNoSuchMove) {
		return detail, newProblem(http.StatusNotFound, catalog.ErrNoSuchMove.Error(), "/api/status lists the moves, with their ids")
	}
	return detail, err
}
