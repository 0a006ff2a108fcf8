package config

import (
	"errors"
	"io/fs"
	"maps"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg/conninfo"
)

var (
	variable   = regexp.MustCompile(`\$\{(\w+)\}`)
	inPassword = regexp.MustCompile(`^postgres(ql)?://[^:/@]*:[^/@]*$`)
	escaped    = regexp.MustCompile(`^([\w.~-]|%[[:xdigit:]]{2})*$`)
	// Pasted from a web page, such a space joins the next settings to a value, and errors would show a password as a host.
	oddSpace = regexp.MustCompile(`[^\P{Zs} ](host|hostaddr|port|dbname|user|password|ssl\w+)=`)
	// A stray @ or / would turn the rest of a password into a host or database name, which errors show.
	wellFormed = regexp.MustCompile(`^postgres(ql)?://([^/@]*@)?[^/@?]*(/[^@?]*)?(\?([^=&@]+=[^&]*&?)*)?$`)
)

// keepAlive notices a dead server within half a minute.
var keepAlive = net.KeepAliveConfig{Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 3}

// ParseServer checks a URL from the command line.
func ParseServer(name, url string) (Server, error) {
	return parseServer(name, url, false, "the command line")
}

// parseServer never repeats the text in an error: it may hold a password.
func parseServer(name, template string, direct bool, at place) (Server, error) {
	template = strings.TrimSpace(template)
	if oddSpace.MatchString(template) {
		return Server{}, at.because("%s has a no-break or other unusual space between its settings", name).Then("type the line again with plain spaces")
	}
	var text strings.Builder
	done := 0
	for _, m := range variable.FindAllStringSubmatchIndex(template, -1) {
		value, set := os.LookupEnv(template[m[2]:m[3]])
		if !set {
			return Server{}, at.because("%s uses %s, which is not set", name, template[m[0]:m[1]]).Then("export %s", template[m[2]:m[3]])
		}
		text.WriteString(template[done:m[0]])
		if inPassword.MatchString(text.String()) && strings.Contains(template[m[1]:], "@") && !escaped.MatchString(value) {
			value = strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
		}
		text.WriteString(value)
		done = m[1]
	}
	full := text.String() + template[done:]

	conn, err := pgx.ParseConfig(conninfo.WithHost(full))
	if missing, ok := errors.AsType[*fs.PathError](err); ok {
		return Server{}, at.because("%s names a file that cannot be read: %v", name, missing).Then("correct its path")
	}
	if err != nil || full == "" || strings.Contains(full, "://") && !wellFormed.MatchString(full) {
		return Server{}, at.because("%s is not a connection URL", name).
			Then("write postgres://user:password@host:port/database, with %%40 for an @ and %%2F for a / in the password")
	}
	if bad := conninfo.Apply(&conn.Config, keepAlive); bad != nil {
		return Server{}, at.because("in the URL of %s, %s %s", name, bad.Parameter, bad.Problem).Then("%s", bad.Remedy)
	}
	return Server{Name: name, Conn: conn, URL: Secret(full), Direct: direct}, nil
}

func (c *Config) addStandbys(doc *document, f file) error {
	for _, name := range slices.Sorted(maps.Keys(f.Standbys)) {
		at, i := doc.refuse("standbys", name), slices.Index(c.ShardNames(), name)
		if i < 0 {
			return at.because("a standby is given for %q, which is not a shard", name).Then("use one of %s", strings.Join(c.ShardNames(), ", "))
		}
		server, err := parseServer("the standby of "+name, f.Standbys[name], f.Direct, at)
		if err != nil {
			return err
		}
		c.Shards[i].Standby = &server
	}
	return nil
}
