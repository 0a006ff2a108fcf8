package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/catalog"
	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/verify"
)

const recentMoves = 20

func (s *server) health(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), askTimeout)
	defer cancel()
	if err := s.Catalog.DB.Ping(ctx); err != nil {
		cause := refusal.From(pg.Unreachable(s.Catalog.Server.Name, err))
		writeProblem(w, &problem{http.StatusServiceUnavailable, "the catalog does not answer: " + cause.Problem, cause.Remedy})
		return
	}
	if err := s.watch.check(); err != nil {
		writeProblem(w, &problem{http.StatusServiceUnavailable, refusal.From(err).Problem, refusal.From(err).Remedy})
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintln(w, "ok")
}

func (s *server) status(r *http.Request) (cluster.Status, error) {
	var bucket *string
	if query := r.URL.Query(); query.Has("bucket") {
		canonical, err := s.Canon(r.Context(), query.Get("bucket"))
		if err != nil {
			return cluster.Status{}, err
		}
		bucket = &canonical
	}
	silent, err := s.Reconcile(r.Context(), bucket)
	if err != nil {
		return cluster.Status{}, err
	}
	status, err := s.Status(r.Context(), bucket)
	if err == nil && bucket != nil && len(status.Routes) == 0 {
		_, err = s.Owner(r.Context(), *bucket)
	}
	for _, shard := range slices.Sorted(maps.Keys(silent)) {
		status.Warnings = append(status.Warnings, refusal.From(silent[shard]).Problem)
	}
	if outdated := s.watch.check(); outdated != nil {
		status.Warnings = append(status.Warnings, refusal.From(outdated).Problem)
	}
	return status, err
}

type moveList struct {
	Moves []catalog.Move `json:"moves"`
}

// moves asks only the catalog, and lists no routes, so it is cheap to poll.
func (s *server) moves(r *http.Request) (moveList, error) {
	moves, err := s.Catalog.Recent(r.Context(), recentMoves)
	return moveList{moves}, err
}

type moveDetail struct {
	Move   catalog.Move   `json:"move"`
	Report *verify.Report `json:"report"`
}

func (s *server) oneMove(r *http.Request) (detail moveDetail, err error) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err == nil {
		detail.Move, err = s.Catalog.Move(r.Context(), id)
	}
	if _, unreadable := errors.AsType[*strconv.NumError](err); unreadable || errors.Is(err, pgx.ErrNoRows) {
		return detail, &problem{http.StatusNotFound, "there is no such move", "/api/status lists the moves, with their ids"}
	}
	if err == nil {
		detail.Move.History, err = s.Catalog.History(r.Context(), id)
	}
	if err == nil {
		detail.Report, err = s.Catalog.Report(r.Context(), id)
	}
	return detail, err
}
