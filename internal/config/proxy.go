package config

import (
	"cmp"
	"net"
	"regexp"
	"strings"
	"time"
)

// DefaultProxyAddress is where the proxy listens unless it is told otherwise.
const DefaultProxyAddress = "127.0.0.1:6433"

const keyInDatabase = "{key}"

// Proxy is [proxy]. After Parse, its Setting is in lower case.
type Proxy struct {
	// The address to listen on, unless --listen is given.
	Listen string `toml:"listen"`
	// The database name that clients connect to, which may hold their key: `"tenant_{key}"`.
	Database string `toml:"database"`
	// A setting that holds a session's key, such as `"app.tenant_id"`.
	Setting string `toml:"setting"`
	// The tag of a comment that holds a statement's key: `"tenant"` for `/*tenant='42'*/`.
	Comment string `toml:"comment"`
	// How long a statement waits for a frozen bucket or a shard that is down; 1ms to 1h. It then fails without having run.
	MaxWait Duration `toml:"max_wait"`
	// Further clients get SQLSTATE `53300`; up to 1,000,000.
	MaxConnections int `toml:"max_connections"`
}

// KeyOfDatabase reports whether a database's name fits the pattern, and returns the key that it holds.
func (p Proxy) KeyOfDatabase(name string) (key string, fits bool) {
	prefix, suffix, hasKey := strings.Cut(p.Database, keyInDatabase)
	if !hasKey {
		return "", name == p.Database
	}
	key, begins := strings.CutPrefix(name, prefix)
	key, ends := strings.CutSuffix(key, suffix)
	return key, begins && ends && key != ""
}

var (
	customSetting = regexp.MustCompile(`^([a-z_][a-z0-9_]*(\.[a-z_][a-z0-9_]*)+)?$`)
	commentTag    = regexp.MustCompile(`^[\w.-]*$`)
)

func (c *Config) addProxy(doc *document, p Proxy) error {
	p.Listen, p.Setting = cmp.Or(p.Listen, DefaultProxyAddress), strings.ToLower(p.Setting)
	_, _, badAddress := net.SplitHostPort(p.Listen)
	for _, check := range []requirement{
		{"listen", badAddress == nil, `a host and a port, such as "` + DefaultProxyAddress + `"`},
		{"database", !strings.ContainsAny(strings.Replace(p.Database, keyInDatabase, "", 1), "{}\x00"), `a name with {key} at most once, such as "tenant_{key}"`},
		{"setting", customSetting.MatchString(p.Setting), `the name of a custom setting, with its dot, such as "app.tenant_id"`},
		{"comment", commentTag.MatchString(p.Comment), `the name of the tag alone, such as "tenant"`},
		{"max_wait", p.MaxWait >= Duration(time.Millisecond) && p.MaxWait <= Duration(time.Hour), `a time from "1ms" to "1h"`},
		{"max_connections", p.MaxConnections >= 1 && p.MaxConnections <= 1_000_000, "a number from 1 to 1000000"},
	} {
		if !check.ok {
			return doc.refuse("proxy", check.key).because("%s under [proxy] is invalid", check.key).Then("set it to %s", check.wanted)
		}
	}
	c.Proxy = p
	return nil
}
