package serve

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

const (
	bearer  = "Authorization: Bearer " + token
	moveOut = `{"bucket": "42", "to": "s1"}`
)

var readable = []string{"/", "/api/status", "/api/moves", "/api/groups", "/api/sizes", "/api/plan", "/api/rebalance", "/api/openapi.yaml", "/metrics", "/healthz"}

func writeFile(t *testing.T, text []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, text, 0o600))
	return path
}

func TestAccess(t *testing.T) {
	t.Parallel()
	c := twoShards(t, "")
	s := serve(t, c, pgtest.Flags("--host", "Proxy.example"))
	// This client never finishes its request. It is looked at last.
	slow, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(s.url, "http://"))
	must(t, err)
	defer slow.Close()
	_, err = io.WriteString(slow, "GET / HTTP/1.1\r\n")
	must(t, err)

	// On loopback only a change needs the token.
	for _, path := range readable {
		s.get(path).expect(http.StatusOK)
	}
	for _, goal := range []string{"move", "cutover", "pause", "resume", "cancel", "rollback", "tune", "act", "rebalance", "rebalance/cancel"} {
		s.send(http.MethodPost, "/api/"+goal, strings.NewReader(moveOut)).expect(http.StatusUnauthorized)
	}
	for _, wrong := range []string{"Bearer", "Bearer " + token + "x", "Basic " + token, token} {
		s.post("/api/move", moveOut, "Authorization: "+wrong).expect(http.StatusUnauthorized)
	}
	tokenless := serve(t, c, pgtest.Env("BUCKETSHIFT_TOKEN="))
	tokenless.get("/api/status").expect(http.StatusOK)
	tokenless.post("/api/move", moveOut, "Authorization: Bearer ").expect(http.StatusUnauthorized, "started without one")

	// Foreign names are refused, even with the token.
	for _, header := range []string{"Host: other.example", "Host: localhost.other.example", "Origin: http://other.example", "Origin: null",
		"Origin: http://127.0.0.1:1", "Sec-Fetch-Site: cross-site"} {
		s.get("/api/status", header).expect(http.StatusForbidden)
		s.post("/api/move", moveOut, header).expect(http.StatusForbidden)
	}
	s.get("/api/status", "Host: localhost:9", "Origin: http://localhost:9").expect(http.StatusOK)
	s.get("/", "Sec-Fetch-Site: cross-site").expect(http.StatusOK)
	s.get("/api/status", "Host: proxy.example").expect(http.StatusUnauthorized)
	s.get("/api/status", "Host: proxy.example", "Origin: https://proxy.example", bearer).expect(http.StatusOK)

	// A large body is refused, whether or not it gives its length.
	large := moveOut + strings.Repeat(" ", 1<<20)
	s.client.Transport = &http.Transport{ExpectContinueTimeout: pgtest.Patience}
	s.post("/api/move", large, "Expect: 100-continue").expect(http.StatusRequestEntityTooLarge)
	s.send(http.MethodPost, "/api/move", io.MultiReader(strings.NewReader(large)), bearer).expect(http.StatusRequestEntityTooLarge)

	// On another address everything needs the token.
	cert, key, roots := pgtest.Certificate(t, "certified.example")
	open := serve(t, c, pgtest.Env("BUCKETSHIFT_TOKEN="),
		pgtest.Flags("--listen", ":0", "--tls-cert", cert, "--tls-key", key, "--token-file", writeFile(t, []byte("\ufeff"+token+"\r\n"))))
	open.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	if !strings.HasPrefix(open.url, "https://") {
		t.Errorf("it serves %s", open.url)
	}
	for _, path := range readable {
		if refused := open.get(path).expect(http.StatusUnauthorized); refused.header.Get("WWW-Authenticate") == "" {
			t.Errorf("%s does not say how to authenticate", path)
		}
		open.get(path, bearer).expect(http.StatusOK)
	}
	open.get("/assets/main.js").expect(http.StatusOK, "import")
	open.get("/assets/index.html").expect(http.StatusNotFound)
	open.get("/healthz", bearer, "Host: certified.example").expect(http.StatusOK)
	open.get("/healthz", bearer, "Host: other.example").expect(http.StatusForbidden)

	if moves := s.moves(); len(moves) > 0 {
		t.Errorf("a refused request has made %+v", moves)
	}
	if strings.Contains(s.Stdout()+s.Stderr(), token) {
		t.Error("the token is in the output")
	}
	must(t, slow.SetReadDeadline(time.Now().Add(pgtest.Patience)))
	if _, err := io.ReadAll(slow); err != nil {
		t.Errorf("the slow client was not sent away: %v", err)
	}
}

func TestUnsafeOrBrokenOptionsAreRefused(t *testing.T) {
	t.Parallel()
	junk := writeFile(t, []byte("short"))
	for cause, flags := range map[string][]string{
		"not a loopback address": {"--listen", ":0"},
		"HOST:PORT":              {"--listen", "8432"},
		"16 to 1024":             {"--token-file", junk},
		"holds no token":         {"--token-file", writeFile(t, []byte("\n"))},
		"cannot read the token":  {"--token-file", junk + ".missing"},
		"give both":              {"--tls-cert", junk},
		"PEM":                    {"--tls-cert", junk, "--tls-key", junk},
		"without a scheme":       {"--host", "https://proxy.example"},
	} {
		pgtest.Start(t, []string{"serve", "--listen", "127.0.0.1:0"}, pgtest.Flags(flags...), pgtest.Env("BUCKETSHIFT_TOKEN=")).Wait().Expect(refusal.Usage, cause)
	}
	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	pgtest.Start(t, []string{"serve", "--listen", taken.Addr().String()}).Wait().Expect(refusal.Failed, "in use", "--listen")
}
