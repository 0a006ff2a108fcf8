package server

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
)

//go:embed openapi.yaml
var openAPI []byte

const maxRequests = 64 // at a time

// route is one operation of openapi.yaml. A test compares its types, which are nil unless they are JSON, with that file.
type route struct {
	method, path      string
	request, response reflect.Type
	handle            http.HandlerFunc
}

// A bucket is named in the body or the query, never in the path: it may be any text, ".." too.
func (s *server) routes() []route {
	return []route{
		{method: http.MethodGet, path: "/{$}", handle: func(w http.ResponseWriter, _ *http.Request) { writePage(w, http.StatusOK) }},
		{method: http.MethodGet, path: assetsPath + "{file}", handle: writeAsset},
		{method: http.MethodGet, path: "/metrics", handle: s.metrics},
		{method: http.MethodGet, path: "/healthz", handle: s.health},
		{method: http.MethodGet, path: "/api/openapi.yaml", handle: writeOpenAPI},
		get(s, "/api/status", s.status),
		get(s, "/api/servers", s.servers),
		get(s, "/api/moves", s.moves),
		get(s, "/api/moves/{id}", s.oneMove),
		get(s, "/api/groups", s.groups),
		get(s, "/api/groups/{id}", s.oneGroup),
		get(s, "/api/scope", s.scope),
		post(s, "/api/act", s.act),
		get(s, "/api/check", s.check),
		get(s, "/api/estimate", s.estimate),
		post(s, "/api/move", s.move),
		post(s, "/api/cutover", s.cutover),
		post(s, "/api/verify", s.verify),
		post(s, "/api/cleanup", s.cleanup),
		post(s, "/api/pause", s.setPaused(true)),
		post(s, "/api/resume", s.setPaused(false)),
		post(s, "/api/cancel", s.cancel),
		post(s, "/api/rollback", s.rollback),
		post(s, "/api/tune", s.tune),
		get(s, "/api/locate", s.locate),
		post(s, "/api/split", s.split),
		post(s, "/api/merge", s.merge),
		get(s, "/api/auto", s.auto),
		post(s, "/api/auto/resume", s.resumeAuto),
		post(s, "/api/recover", s.recover),
		post(s, "/api/waive", s.waive),
		get(s, "/api/sizes", s.sizes),
		get(s, "/api/plan", s.plan),
		get(s, "/api/rebalance", s.rebalance),
		post(s, "/api/rebalance", s.startRebalance),
		post(s, "/api/rebalance/pause", s.pauseRebalance),
		post(s, "/api/rebalance/resume", s.resumeRebalance),
		post(s, "/api/rebalance/cancel", s.cancelRebalance),
		get(s, "/api/drain", s.removal),
		post(s, "/api/drain", s.drain),
	}
}

func get[Out any](s *server, path string, read func(*http.Request) (Out, error)) route {
	return route{http.MethodGet, path, nil, reflect.TypeFor[Out](), func(w http.ResponseWriter, r *http.Request) {
		out, err := read(r)
		if err != nil {
			writeProblem(w, s.control.Catalog.Explain(err))
			return
		}
		writeJSON(w, http.StatusOK, out)
	}}
}

// post makes a change. Where that sets a goal, it answers before the goal is reached.
func post[In, Out any](s *server, path string, change func(context.Context, In) (Out, error)) route {
	return route{http.MethodPost, path, reflect.TypeFor[In](), reflect.TypeFor[Out](), func(w http.ResponseWriter, r *http.Request) {
		var out Out
		in, err := readJSON[In](w, r)
		if err = cmp.Or(err, s.service.Outdated()); err == nil {
			out, err = change(r.Context(), in)
		}
		if err != nil {
			writeProblem(w, s.control.Catalog.Explain(err))
			return
		}
		entry := s.log.Info().Str("from", r.RemoteAddr)
		switch move := any(out).(type) {
		case catalog.Move:
			entry.Int64("move", move.ID).Str("bucket", move.Bucket)
		case queuedMoves:
			entry.Int64("move", move.ID).Str("bucket", move.Bucket)
		}
		if order, is := any(in).(actRequest); is {
			entry.Str("action", string(order.Action)).Int64("group", order.Group)
		}
		entry.Msg("POST " + path)
		s.service.Wake()
		writeJSON(w, http.StatusAccepted, out)
	}}
}

func (s *server) handler() http.Handler {
	mux, methods := http.NewServeMux(), map[string][]string{}
	for _, r := range s.routes() {
		mux.Handle(r.method+" "+r.path, r.handle)
		methods[r.path] = append(methods[r.path], r.method)
	}
	for path, allowed := range methods {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			w.Header()["Allow"] = allowed
			writeProblem(w, newProblem(http.StatusMethodNotAllowed, "this path does not take "+r.Method, "use "+allowed[0]))
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		writeProblem(w, newProblem(http.StatusNotFound, "there is no such path", "/api/openapi.yaml lists them"))
	})
	answering := semaphore.NewWeighted(maxRequests)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if p := s.access.check(r); p != nil {
			refuse(w, r, p)
			return
		}
		if r.ContentLength > maxBody {
			writeProblem(w, errTooLarge)
			return
		}
		if !answering.TryAcquire(1) {
			writeProblem(w, newProblem(http.StatusServiceUnavailable, fmt.Sprintf("%d requests are being answered already", maxRequests), "try again"))
			return
		}
		defer answering.Release(1)
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		mux.ServeHTTP(w, r.WithContext(ctx))
	})
}

func refuse(w http.ResponseWriter, r *http.Request, p *problem) {
	if p.code == http.StatusUnauthorized {
		// A browser cannot send a token for the page's scripts, which are the same for everyone.
		if r.Method == http.MethodGet && strings.HasPrefix(r.URL.Path, assetsPath) {
			writeAsset(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Bearer realm="bucketshift"`)
		// A browser cannot send a token with an address. The page holds no data, and asks for one.
		if r.Method == http.MethodGet && r.URL.Path == "/" {
			writePage(w, p.code)
			return
		}
	}
	writeProblem(w, p)
}

func writeOpenAPI(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = w.Write(openAPI) // the client has gone
}
