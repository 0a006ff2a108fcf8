package pgtest

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
)

const serveToken = "a-token-for-the-tests"

var serveAddress = regexp.MustCompile(`(http://127\.0\.0\.1:\d+)\n`)

// Serve is a running "bucketshift serve".
type Serve struct {
	*Process
	url string
}

// StartServe returns once serve listens, on a free port.
func (c *Cluster) StartServe() *Serve {
	c.t.Helper()
	p := c.Start([]string{"serve", "--listen", "127.0.0.1:0"}, Env("BUCKETSHIFT_TOKEN="+serveToken))
	Eventually(c.t, "serve to listen", func() bool { return serveAddress.MatchString(p.Stdout()) || p.Exited() })
	if p.Exited() {
		c.t.Fatal(p.Wait())
	}
	return &Serve{p, serveAddress.FindStringSubmatch(p.Stdout())[1]}
}

// Get returns the body of a page, such as /metrics.
func (s *Serve) Get(path string) string {
	s.t.Helper()
	return fetch(s.t, http.MethodGet, s.url+path, "", http.Header{"Authorization": {"Bearer " + serveToken}})
}

// Post sends JSON, and returns the body of the answer.
func (s *Serve) Post(path, body string) string {
	s.t.Helper()
	return fetch(s.t, http.MethodPost, s.url+path, body, http.Header{"Authorization": {"Bearer " + serveToken}, "Content-Type": {"application/json"}})
}

func fetch(t testing.TB, method, url, body string, header http.Header) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	must(t, err)
	request.Header = header
	response, err := (&http.Client{Timeout: Patience}).Do(request)
	must(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(t, err)
	return string(answer)
}
