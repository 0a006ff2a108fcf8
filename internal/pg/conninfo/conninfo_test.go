package conninfo

import (
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

func parse(t *testing.T, text string) (*pgconn.Config, *Error) {
	t.Helper()
	cfg, err := pgconn.ParseConfig(WithHost(text))
	if err != nil {
		t.Fatal(err)
	}
	return cfg, Apply(cfg, net.KeepAliveConfig{})
}

func TestParametersAreHonoured(t *testing.T) {
	cfg, err := parse(t, `host=db0,db1 hostaddr=127.0.0.2,127.0.0.3 sslmode=verify-full ssl_min_protocol_version=TLSv1.3 keepalives=0 keepalives_idle=1
		keepalives_interval=1 keepalives_count=1 gssencmode=prefer gsslib=gssapi gssdelegation=0 sslcompression=0 requiressl=1 sslcrl='' replication=false
		load_balance_hosts=disable requirepeer=postgres application_name='' fallback_application_name=mine`)
	if err != nil {
		t.Fatal(err)
	}
	if len(cfg.RuntimeParams) != 1 || cfg.RuntimeParams["application_name"] != "mine" {
		t.Errorf("the server would get %v", cfg.RuntimeParams)
	}
	if second := cfg.Fallbacks[0].TLSConfig; second.MinVersion != tls.VersionTLS13 || second.ServerName != "db1" {
		t.Errorf("the second host needs TLS %x and the name %s", second.MinVersion, second.ServerName)
	}
	if found, err := cfg.LookupFunc(t.Context(), "db1"); !slices.Equal(found, []string{"127.0.0.3"}) {
		t.Errorf("db1 is at %v (%v)", found, err)
	}
}

func TestHostaddrAloneKeepsTLS(t *testing.T) {
	for _, text := range []string{"hostaddr=127.0.0.2 sslmode=require", "postgres:///app?hostaddr=127.0.0.2&sslmode=require"} {
		cfg, err := parse(t, text)
		if err != nil || cfg.TLSConfig == nil {
			t.Fatalf("%s gives %v and TLS %v", text, err, cfg.TLSConfig)
		}
		if found, err := cfg.LookupFunc(t.Context(), cfg.Host); !slices.Equal(found, []string{"127.0.0.2"}) {
			t.Errorf("%s leads to %v (%v)", text, found, err)
		}
	}
}

func TestParametersAreRefusedByName(t *testing.T) {
	for _, text := range []string{
		"gssencmode=require", "sslcrl=hunter2", "sslcrldir=hunter2", "requiressl=1", "requirepeer=hunter2 host=/tmp", "oauth_client_secret=hunter2",
		"scram_client_key=hunter2", "keepalives_idle=hunter2", "ssl_max_protocol_version=hunter2", "hostaddr=hunter2", "hostaddr=127.0.0.1,127.0.0.2",
		"load_balance_hosts=random host=a,b", "replication=database",
	} {
		name, _, _ := strings.Cut(text, "=")
		if _, err := parse(t, "host=db0 sslmode=prefer "+text); err == nil || err.Parameter != name || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives: %v", text, err)
		}
	}
	t.Setenv("PGGSSENCMODE", "require")
	if _, err := parse(t, "host=db0"); err == nil || !strings.Contains(err.Error(), "PGGSSENCMODE") {
		t.Errorf("the variable gives: %v", err)
	}
}

func TestSecretsAreSplitOff(t *testing.T) {
	for given, want := range map[string]string{
		"postgres://dba:secret@db0:5432/app":                 "postgres://dba@db0:5432/app",
		"postgresql://dba:se@cr:e?t@db0,db1/app":             "postgresql://dba@db0,db1/app",
		"postgres://db0:5432/app?user=me@example":            "postgres://db0:5432/app?user=me@example",
		"postgres://dba:secret@db0?application_name=me@work": "postgres://dba@db0?application_name=me@work",
		"postgres://db0/app?password=secret&sslmode=require": "postgres://db0/app?sslmode=require",
		"postgres://db0/app?pass%77ord=a&sslpassword=b+%26":  "postgres://db0/app",
		`host=db0 password = 'a \' b://c@d' dbname=app`:      "host=db0 dbname=app",
		`service=s sslpassword='a \' b' password=se&cret`:    "service=s",
	} {
		if got := Public(given); got != want {
			t.Errorf("%s becomes %s, want %s", given, got, want)
		}
	}
}
