package server

import (
	"cmp"
	"context"
	"net/http"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/ops/estimate"
	"github.com/bucketshift/bucketshift/internal/ops/goals"
	"github.com/bucketshift/bucketshift/internal/prepare/preflight"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// The bodies mirror the commands: each field but expect is a flag of the same name.
type (
	bucketRequest struct {
		Bucket *string `json:"bucket"`
	}
	goalRequest struct {
		bucketRequest
		Expect *goals.Expected `json:"expect,omitempty"`
	}
	cutoverRequest struct {
		goalRequest
		goals.PauseChoice
		goals.CutoverChoices
	}
	tuneRequest struct {
		goalRequest
		goals.PauseChoice
		goals.PaceChoices
	}
	rollbackRequest struct {
		goalRequest
		goals.Choices
	}
	moveRequest struct {
		rollbackRequest
		To         string `json:"to"`
		Hold       bool   `json:"hold,omitempty"`
		Reversible bool   `json:"reversible,omitempty"`
	}
)

// asField spells an option as a request does.
func asField(field string) string { return field }

// optionalBucket returns the canonical spelling of a bucket that a request may leave out.
func (s *server) optionalBucket(ctx context.Context, written *string) (*string, error) {
	if written == nil {
		return nil, nil
	}
	bucket, err := s.control.Cluster.Canon(ctx, *written)
	return &bucket, err
}

// bucket returns the canonical spelling of the bucket that a request must name.
func (s *server) bucket(ctx context.Context, r bucketRequest) (string, error) {
	if r.Bucket == nil {
		return "", refusal.New(refusal.Usage, "the body names no bucket").Then(`add one, as in {"bucket": "42"}`)
	}
	return s.control.Cluster.Canon(ctx, *r.Bucket)
}

// resolve returns a request's bucket and options, and a service that acts only while the bucket is as the request expects.
func (s *server) resolve(ctx context.Context, r goalRequest, choices goals.Choices) (c *goals.Service, bucket string, options catalog.Options, err error) {
	bucket, err = s.bucket(ctx, r.bucketRequest)
	if err == nil {
		options, err = choices.Options(asField)
	}
	if c = s.control.Goals; err == nil && r.Expect != nil {
		c, err = c.Expecting(ctx, bucket, *r.Expect)
	}
	return c, bucket, options, err
}

type finding struct {
	preflight.Finding
	Advice refusal.Advice `json:"advice,omitempty"`
}

type findingList struct {
	Findings []finding `json:"findings"`
}

func findingsOf(report preflight.Report) findingList {
	list := findingList{[]finding{}}
	for _, f := range report.AcrossShards() {
		list.Findings = append(list.Findings, finding{f, f.Advice()})
	}
	return list
}

// proposed reads the move that a query asks about.
func (s *server) proposed(r *http.Request) (bucket, target string, err error) {
	query := r.URL.Query()
	if !query.Has("bucket") || !query.Has("to") {
		return "", "", refusal.New(refusal.Usage, "the query needs a bucket and a shard").Then("add them, as in ?bucket=42&to=s1")
	}
	bucket, err = s.control.Cluster.Canon(r.Context(), query.Get("bucket"))
	return bucket, query.Get("to"), cmp.Or(err, s.service.Outdated())
}

func (s *server) check(r *http.Request) (findingList, error) {
	bucket, target, err := s.proposed(r)
	if err != nil {
		return findingList{}, err
	}
	report, err := s.control.Goals.Check(r.Context(), bucket, target)
	return findingsOf(report), err
}

type preview struct {
	findingList
	Estimate *estimate.Estimate `json:"estimate"`
}

// estimate reads a bucket's rows, so it takes its turn with the other requests that measure.
func (s *server) estimate(r *http.Request) (preview, error) {
	bucket, target, err := s.proposed(r)
	if err != nil {
		return preview{}, err
	}
	return sampling(r.Context(), &s.sampler, func() (preview, error) {
		found, err := estimate.DryRun(r.Context(), s.control.Cluster, estimate.Request{Buckets: []string{bucket}, Target: target, Detach: true})
		return preview{findingsOf(found.Report), found.Estimate}, err
	})
}

// queuedMoves answers a request that needs one move or, for an interval, several. The move at its top is the first that is live, if any is.
type queuedMoves struct {
	catalog.Move
	Moves    []catalog.Move `json:"moves"`
	Warnings []string       `json:"warnings"`
}

// queue gathers what the check warns of. A refused bucket is the request's error only if nothing is under way for the others.
func queue(ctx context.Context, ask func(context.Context, goals.Request) ([]catalog.Move, error), r goals.Request) (queuedMoves, error) {
	warnings := []string{}
	r.Warn = func(f preflight.Finding) {
		if f.Level == preflight.Warning {
			warnings = append(warnings, f.Shard+": "+f.Problem)
		}
	}
	moves, err := ask(ctx, r)
	first, err := catalog.First(moves, err)
	for _, m := range moves {
		if m.Live {
			return queuedMoves{m, moves, warnings}, nil
		}
		err = cmp.Or(err, goals.QueueOutcome(m))
	}
	return queuedMoves{first, moves, warnings}, err
}

func (s *server) move(ctx context.Context, r moveRequest) (queuedMoves, error) {
	r.Choices.Reversible = r.Reversible
	c, bucket, options, err := s.resolve(ctx, r.goalRequest, r.Choices)
	if err != nil {
		return queuedMoves{}, err
	}
	if r.To == "" {
		return queuedMoves{}, refusal.New(refusal.Usage, "the body names no shard").Then(`add one, as in {"to": %q}`, s.control.Config.Shards[0].Name)
	}
	return queue(ctx, c.Queue, goals.Request{Buckets: []string{bucket}, Target: r.To, Hold: r.Hold, Options: options, Detach: true})
}

func (s *server) cutover(ctx context.Context, r cutoverRequest) (catalog.Move, error) {
	c, bucket, options, err := s.resolve(ctx, r.goalRequest, goals.Choices{PauseChoice: r.PauseChoice, CutoverChoices: r.CutoverChoices})
	if err != nil {
		return catalog.Move{}, err
	}
	return catalog.First(c.AskCutover(ctx, bucket, options))
}

func (s *server) setPaused(paused bool) func(context.Context, goalRequest) (catalog.Move, error) {
	return func(ctx context.Context, r goalRequest) (catalog.Move, error) {
		c, bucket, _, err := s.resolve(ctx, r, goals.Choices{})
		if err != nil {
			return catalog.Move{}, err
		}
		return c.SetPaused(ctx, bucket, paused)
	}
}

func (s *server) cancel(ctx context.Context, r goalRequest) (catalog.Move, error) {
	c, bucket, _, err := s.resolve(ctx, r, goals.Choices{})
	if err != nil {
		return catalog.Move{}, err
	}
	return c.AskCancel(ctx, bucket)
}

// A rollback is urgent, so like the command it is admitted at once.
func (s *server) rollback(ctx context.Context, r rollbackRequest) (queuedMoves, error) {
	c, bucket, options, err := s.resolve(ctx, r.goalRequest, r.Choices)
	if err != nil {
		return queuedMoves{}, err
	}
	return queue(ctx, c.AskRollback, goals.Request{Buckets: []string{bucket}, Options: options})
}

func (s *server) tune(ctx context.Context, r tuneRequest) (catalog.Move, error) {
	c, bucket, options, err := s.resolve(ctx, r.goalRequest, goals.Choices{PauseChoice: r.PauseChoice, PaceChoices: r.PaceChoices})
	if err != nil {
		return catalog.Move{}, err
	}
	return c.Tune(ctx, bucket, options)
}
