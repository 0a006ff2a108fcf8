// Package serve tests bucketshift serve through the binary.
package serve

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"

	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	token = "a-token-for-the-tests"
	// Small chunks give a copy several steps, and a long max_pause lets a busy machine fail no test.
	settings = "chunk_rows = 200\nmax_pause = \"20s\"\n"
	// The first item that pgtest seeds in bucket 42.
	firstItem = 42_000_000_001
)

func twoShards(t *testing.T, config string) *pgtest.Cluster {
	t.Helper()
	return pgtest.ShardsWith(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: settings + config})
}

// hostile are bucket names that mean something to HTML, a URL or Prometheus.
var hostile = []string{`<img src=x onerror="window.injected=1">`, "a\"} 1\nbucketshift_fake{b=\"\\", "../x?y#z&%", "\u202eevil"}

// manyBuckets has the hostile buckets on s0, and so many more over both shards that there are 10,000.
func manyBuckets(t *testing.T) *pgtest.Cluster {
	t.Helper()
	c := pgtest.New(t, pgtest.Options{Shards: []string{"s0", "s1"}, Config: settings + "max_moves_per_shard = 4"})
	c.ExecAll(`CREATE TABLE notes (bucket text, body text, PRIMARY KEY (bucket, body))`)
	for _, bucket := range hostile {
		c.DB("s0").Exec(`INSERT INTO notes VALUES ($1, '<b>key</b>')`, bucket)
	}
	c.DB("s0").Exec(`INSERT INTO notes SELECT 'a' || n, repeat('x', 5000 / n) FROM generate_series(1, $1::int) n`, 6000-len(hostile))
	c.DB("s1").Exec(`INSERT INTO notes SELECT 'b' || n, repeat('x', n % 300) FROM generate_series(1, 4000) n`)
	c.Must("init")
	return c
}

var must = pgtest.NoError

// service is a running serve.
type service struct {
	*pgtest.Process
	t          *testing.T
	url, token string
	client     *http.Client
}

func serve(t *testing.T, c *pgtest.Cluster, options ...pgtest.Option) *service {
	t.Helper()
	p := c.Start([]string{"serve", "--listen", "127.0.0.1:0"}, append([]pgtest.Option{pgtest.Env("BUCKETSHIFT_TOKEN=" + token)}, options...)...)
	return attach(t, p, p.Stdout)
}

var link = regexp.MustCompile(`(https?://127\.0\.0\.1:\d+)(?:/#token=(\w+))?\n`)

func attach(t *testing.T, p *pgtest.Process, output func() string) *service {
	t.Helper()
	var found []string
	pgtest.Eventually(t, "the address", func() bool {
		if p.Exited() {
			t.Fatal(p.Wait())
		}
		found = link.FindStringSubmatch(output())
		return found != nil
	})
	s := &service{p, t, found[1], found[2], &http.Client{Timeout: pgtest.Patience, Transport: &http.Transport{DisableKeepAlives: true}}}
	if s.token == "" {
		s.token = token
	}
	return s
}

var described = sync.OnceValues(func() (routers.Router, error) {
	spec, err := openapi3.NewLoader().LoadFromFile("../../internal/ui/server/openapi.yaml")
	if err != nil {
		return nil, err
	}
	return legacy.NewRouter(spec)
})

type answer struct {
	t          *testing.T
	code       int
	header     http.Header
	what, body string
}

// send holds the answer against openapi.yaml. Headers are given as "Name: value".
func (s *service) send(method, path string, body io.Reader, headers ...string) answer {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, body)
	must(s.t, err)
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			request.Host = value
		} else {
			request.Header.Set(name, value)
		}
	}
	response, err := s.client.Do(request)
	must(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(s.t, err)

	router, err := described()
	must(s.t, err)
	if route, _, err := router.FindRoute(request); err == nil {
		input := &openapi3filter.ResponseValidationInput{
			RequestValidationInput: &openapi3filter.RequestValidationInput{Request: request, Route: route},
			Status:                 response.StatusCode, Header: response.Header,
		}
		must(s.t, openapi3filter.ValidateResponse(s.t.Context(), input.SetBodyBytes(text)))
	} else if response.StatusCode < http.StatusBadRequest {
		s.t.Fatalf("openapi.yaml lacks %s %s", method, path)
	}
	return answer{s.t, response.StatusCode, response.Header, fmt.Sprint(method, " ", path, " ", headers), string(text)}
}

func (s *service) get(path string, headers ...string) answer {
	s.t.Helper()
	return s.send(http.MethodGet, path, nil, headers...)
}

func (s *service) post(path, body string, headers ...string) answer {
	s.t.Helper()
	return s.send(http.MethodPost, path, strings.NewReader(body), append([]string{"Authorization: Bearer " + s.token}, headers...)...)
}

// ask sets a goal that must be accepted.
func (s *service) ask(goal, body string) {
	s.t.Helper()
	s.post("/api/"+goal, body).expect(http.StatusAccepted)
}

func (a answer) expect(code int, texts ...string) answer {
	a.t.Helper()
	if a.code != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(a.body, text) }) {
		a.t.Fatalf("%s: want %d with %q, got %d: %.2000s", a.what, code, texts, a.code, a.body)
	}
	return a
}

func decode[T any](a answer) (value T) {
	a.t.Helper()
	must(a.t, json.Unmarshal([]byte(a.expect(http.StatusOK).body), &value))
	return value
}

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

type move struct {
	pgtest.Move
	Rollback bool
}

func (s *service) moves() []move {
	s.t.Helper()
	return decode[struct{ Moves []move }](s.get("/api/moves", "Authorization: Bearer "+s.token)).Moves
}

// await waits until the bucket's latest move meets the condition.
func (s *service) await(bucket, what string, condition func(move) bool) (latest move) {
	s.t.Helper()
	pgtest.Eventually(s.t, fmt.Sprintf("the move of bucket %q to be %s", bucket, what), func() bool {
		for _, m := range s.moves() {
			if m.Bucket == bucket {
				latest = m
			}
		}
		return latest.ID != 0 && condition(latest)
	})
	return latest
}

// awaitPhase also waits for the end of a move that is past ready.
func (s *service) awaitPhase(bucket, phase string) move {
	s.t.Helper()
	return s.await(bucket, phase, func(m move) bool {
		return m.Phase == phase && m.Live != slices.Contains([]string{"moved", "done", "cancelled"}, phase)
	})
}

func (s *service) awaitLog(text string) {
	s.t.Helper()
	pgtest.Eventually(s.t, "the log to say "+text, func() bool { return strings.Contains(s.Stderr(), text) })
}
