package conninfo

import (
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

var (
	// A later @ is taken for the password's too, unless it may be in a parameter's value.
	passwordInURL = regexp.MustCompile(`^([^/]*//[^:/@]*):[^/@]*@(?:[^/?]*@|[^/=]*@)*`)
	setting       = regexp.MustCompile(`(?s)([^\s=]+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|\S)*))`)
)

func isURL(text string) bool {
	return strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://")
}

// WithHost makes hostaddr the host where there is no other. pgx would choose the local socket, and with it no TLS.
func WithHost(text string) string {
	cfg, err := pgconn.ParseConfig(text)
	if err != nil {
		return text // the caller parses it next, and reports that
	}
	address := (&parameters{cfg: cfg}).take("hostaddr")
	if strings.Trim(address, "0123456789abcdefABCDEF.:,") != "" || !isSocket(&pgconn.FallbackConfig{Host: cfg.Host}) {
		return text
	}
	return with(text, "host", address)
}

// with adds a parameter to a connection string of either form, unless the value is empty.
func with(text, name, value string) string {
	switch {
	case value == "":
		return text
	case !isURL(text):
		return text + " " + name + "='" + strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(value) + "'"
	case strings.Contains(text, "?"):
		text = strings.TrimRight(text, "&") + "&"
	default:
		text += "?"
	}
	return text + name + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
}

// Public is a connection string without its password and sslpassword. Apply refuses every other secret.
func Public(text string) string {
	var kept []string
	note := func(written, name string) {
		if name != "password" && name != "sslpassword" {
			kept = append(kept, written)
		}
	}
	if !isURL(text) {
		for _, m := range setting.FindAllStringSubmatch(text, -1) {
			note(m[0], m[1])
		}
		return strings.Join(kept, " ")
	}
	base, query, _ := strings.Cut(passwordInURL.ReplaceAllString(text, "$1@"), "?")
	for pair := range strings.SplitSeq(query, "&") {
		name, _, _ := strings.Cut(pair, "=")
		name, _ = url.PathUnescape(name) // pgx has accepted it
		note(pair, strings.TrimSpace(name))
	}
	return strings.TrimRight(base+"?"+strings.Join(kept, "&"), "?&")
}

// ForServer is a connection string for a server to use, which has none of this process's environment. cfg is text, parsed.
func ForServer(text string, cfg *pgconn.Config, password string) string {
	full := with(with(Public(text), "dbname", cfg.Database), "user", cfg.User)
	full = with(full, "password", password)
	if !severalHosts(cfg) {
		full = with(with(full, "host", cfg.Host), "port", strconv.Itoa(int(cfg.Port)))
	}
	if !strings.Contains(text, "sslmode") {
		full = with(full, "sslmode", os.Getenv("PGSSLMODE"))
	}
	return full
}
