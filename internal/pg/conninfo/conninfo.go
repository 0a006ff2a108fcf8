// Package conninfo closes the gap between libpq's connection parameters and pgx's, which sends those that it
// does not know to the server, and overlooks their environment variables. Each is honoured, or refused by name.
package conninfo

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// Error is a parameter that cannot be honoured. It never holds the value, which may be secret.
type Error struct{ Parameter, Problem, Remedy string }

func (e *Error) Error() string { return fmt.Sprintf("%s %s; %s", e.Parameter, e.Problem, e.Remedy) }

var variables = map[string]string{
	"hostaddr": "PGHOSTADDR", "load_balance_hosts": "PGLOADBALANCEHOSTS", "gssencmode": "PGGSSENCMODE", "gssdelegation": "PGGSSDELEGATION",
	"requirepeer": "PGREQUIREPEER", "requiressl": "PGREQUIRESSL", "sslcrl": "PGSSLCRL", "sslcrldir": "PGSSLCRLDIR",
	"ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION", "ssl_max_protocol_version": "PGSSLMAXPROTOCOLVERSION",
}

// unsupported parameters are refused, unless their value asks for nothing.
var unsupported = []struct {
	name     string
	harmless []string
	remedy   string
}{
	{"gssencmode", []string{"disable", "prefer"}, "encrypt with sslmode=verify-full instead"},
	{"gssdelegation", []string{"0"}, "remove it"},
	{"replication", []string{"0", "false", "off", "no"}, "remove it"},
	{"sslkeylogfile", nil, "remove it"},
	{"oauth_issuer", nil, otherLogin},
	{"oauth_client_id", nil, otherLogin},
	{"oauth_client_secret", nil, otherLogin},
	{"oauth_scope", nil, otherLogin},
	{"scram_client_key", nil, otherLogin},
	{"scram_server_key", nil, otherLogin},
}

const otherLogin = "log in with a password or a client certificate"

// parameters are those of one configuration that pgx has left over.
type parameters struct {
	cfg   *pgconn.Config
	hosts []*pgconn.FallbackConfig // one for each host and way to encrypt
	err   *Error                   // the first
}

// take keeps a parameter from the server, and returns its value.
func (p *parameters) take(name string) string {
	value, given := p.cfg.RuntimeParams[name]
	delete(p.cfg.RuntimeParams, name)
	if !given && variables[name] != "" {
		return os.Getenv(variables[name])
	}
	return value
}

func (p *parameters) refuse(name, problem, remedy string) {
	if variable := variables[name]; variable != "" && os.Getenv(variable) != "" {
		name += " (or " + variable + ")"
	}
	p.err = cmp.Or(p.err, &Error{name, problem, remedy})
}

// number takes a parameter, and returns unset in place of none or of 0.
func (p *parameters) number(name string, unset int) int {
	n, err := strconv.ParseUint(cmp.Or(strings.TrimSpace(p.take(name)), "0"), 10, 31)
	if err != nil {
		p.refuse(name, "is not a whole number", "correct it")
	}
	return cmp.Or(int(n), unset)
}

// Apply completes a configuration that was parsed from WithHost's text. keepAlive holds where it says nothing else.
func Apply(cfg *pgconn.Config, keepAlive net.KeepAliveConfig) *Error {
	p := &parameters{cfg: cfg, hosts: append([]*pgconn.FallbackConfig{{Host: cfg.Host, Port: cfg.Port, TLSConfig: cfg.TLSConfig}}, cfg.Fallbacks...)}
	for _, u := range unsupported {
		value := p.take(u.name)
		if value != "" && !slices.Contains(u.harmless, value) {
			p.refuse(u.name, "asks for something that bucketshift does not support", u.remedy)
		}
	}
	p.take("sslcompression") // no supported server compresses
	p.take("gsslib")         // a choice between two libraries on Windows
	if name := cmp.Or(cfg.RuntimeParams["application_name"], p.take("fallback_application_name")); name != "" {
		cfg.RuntimeParams["application_name"] = name
	}
	if cfg.RuntimeParams["client_encoding"] == "auto" {
		cfg.RuntimeParams["client_encoding"] = "UTF8"
	}
	p.dialing(keepAlive)
	p.addresses()
	p.protection()
	return p.err
}

// Timeout is connect_timeout, or else a default. That is shorter with several hosts: a primary that has
// failed may be silent and first in the list, and every new connection then waits for it.
func Timeout(cfg *pgconn.Config) time.Duration {
	if severalHosts(cfg) {
		return cmp.Or(cfg.ConnectTimeout, 2*time.Second)
	}
	return cmp.Or(cfg.ConnectTimeout, 5*time.Second)
}

func severalHosts(cfg *pgconn.Config) bool {
	return slices.ContainsFunc(cfg.Fallbacks, func(other *pgconn.FallbackConfig) bool { return other.Host != cfg.Host || other.Port != cfg.Port })
}

func (p *parameters) dialing(keepAlive net.KeepAliveConfig) {
	keepAlive.Enable = strings.TrimSpace(p.cfg.RuntimeParams["keepalives"]) != "0"
	p.number("keepalives", 0)
	keepAlive.Idle = cmp.Or(time.Duration(p.number("keepalives_idle", 0))*time.Second, keepAlive.Idle)
	keepAlive.Interval = cmp.Or(time.Duration(p.number("keepalives_interval", 0))*time.Second, keepAlive.Interval)
	keepAlive.Count = p.number("keepalives_count", keepAlive.Count)
	dialer := net.Dialer{KeepAlive: -1, KeepAliveConfig: keepAlive}
	// The server has a setting of this name too, and so gets it as well.
	if ms, _ := strconv.Atoi(p.cfg.RuntimeParams["tcp_user_timeout"]); ms > 0 {
		dialer.Control = userTimeout(ms)
	}
	p.cfg.DialFunc = dialer.DialContext
}

func (p *parameters) addresses() {
	hosts := slices.CompactFunc(slices.Clone(p.hosts), func(a, b *pgconn.FallbackConfig) bool { return a.Host == b.Host && a.Port == b.Port })
	fixed := map[string]string{}
	if list := p.take("hostaddr"); list != "" {
		addresses := strings.Split(list, ",")
		if len(addresses) != len(hosts) {
			p.refuse("hostaddr", "does not have one address for each host", "list as many of both")
			return
		}
		for i, address := range addresses {
			earlier, seen := fixed[hosts[i].Host]
			if seen && earlier != address || address != "" && (net.ParseIP(address) == nil || isSocket(hosts[i])) {
				p.refuse("hostaddr", "does not give each host's name one IP address", "correct it")
			}
			fixed[hosts[i].Host] = address
		}
	}
	balance := cmp.Or(p.take("load_balance_hosts"), "disable")
	if balance != "disable" && (balance != "random" || len(hosts) > 1) {
		p.refuse("load_balance_hosts", "can only be disable, or random with one host", "remove it; to find the primary among several hosts, use target_session_attrs=primary")
	}
	lookup := p.cfg.LookupFunc
	p.cfg.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		if fixed[host] != "" {
			return []string{fixed[host]}, nil
		}
		found, err := lookup(ctx, host)
		if balance == "random" {
			rand.Shuffle(len(found), func(i, j int) { found[i], found[j] = found[j], found[i] })
		}
		return found, err
	}
}

func isSocket(host *pgconn.FallbackConfig) bool {
	network, _ := pgconn.NetworkAddress(host.Host, host.Port)
	return network == "unix"
}

func (p *parameters) tlsVersion(name string) uint16 {
	versions := map[string]uint16{"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13}
	version, known := versions[strings.ToLower(p.take(name))]
	if !known {
		p.refuse(name, "is not a version of TLS", "write TLSv1.2 or TLSv1.3")
	}
	return version
}

// protection refuses a safeguard only on the kind of connection where libpq would apply it.
func (p *parameters) protection() {
	lowest, highest := p.tlsVersion("ssl_min_protocol_version"), p.tlsVersion("ssl_max_protocol_version")
	var socket, plain, encrypted bool
	for _, host := range p.hosts {
		switch {
		case isSocket(host):
			socket = true
		case host.TLSConfig == nil:
			plain = true
		default:
			encrypted = true
			host.TLSConfig.MinVersion, host.TLSConfig.MaxVersion = lowest, highest
		}
	}
	for _, name := range []string{"sslcrl", "sslcrldir"} {
		if p.take(name) != "" && encrypted {
			p.refuse(name, "names revoked certificates, which bucketshift does not check", "set it to nothing, and let sslrootcert trust only certificates that are good")
		}
	}
	if p.take("requirepeer") != "" && socket {
		p.refuse("requirepeer", "names the server's user, which bucketshift does not check", "connect over TCP with sslmode=verify-full")
	}
	if strings.HasPrefix(p.take("requiressl"), "1") && plain {
		p.refuse("requiressl", "is obsolete", "write sslmode=require")
	}
}
