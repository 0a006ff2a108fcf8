package demo

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/tenancy/keyspace"
	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
	"github.com/bucketshift/bucketshift/internal/testkit/workload"
)

const tenantsConfiguration = `bucket_column  = "bucket"
version_column = "row_version"

[proxy]
database = "tenant_{key}"
`

// The URLs travel in the environment, so that no password is written to a file.
const shardsConfiguration = `
[shards]
s0 = "${BUCKETSHIFT_DEMO_s0}"
s1 = "${BUCKETSHIFT_DEMO_s1}"
s2 = "${BUCKETSHIFT_DEMO_s2}"
`

const (
	connectTimeout = 10 * time.Second
	cancelTimeout  = 20 * time.Second
)

// stage is three shards after init, and the means to run commands on them.
type stage struct {
	urls      map[string]string
	throwaway bool
	program   string
	env       []string
	progress  io.Writer
}

func newStage(ctx context.Context, options Options) (s *stage, err error) {
	s = &stage{urls: map[string]string{}, throwaway: len(options.Servers) == 0, env: os.Environ(), progress: options.Progress}
	if s.program, err = os.Executable(); err != nil {
		return nil, err
	}
	urls := options.Servers
	if s.throwaway {
		s.env = localpg.Environ()
		if urls, err = s.startServers(ctx); err != nil {
			return nil, err
		}
	}
	for i, name := range shardNames {
		s.urls[name] = urls[i]
		s.env = append(s.env, "BUCKETSHIFT_DEMO_"+name+"="+urls[i])
	}
	if err := s.checkServers(ctx); err != nil {
		return nil, err
	}
	configuration := tenantsConfiguration
	if options.By == keyspace.ByValue {
		s.say("Filling buckets 0-3 on s0 and 4-7 on s1 with %s%d items each; s2 stays empty.", map[bool]string{true: "up to "}[options.Web], options.Rows)
	} else {
		configuration = growConfiguration(options)
		s.say("The tables are empty, and have no bucket column. One bucket on s0 has every key:\n\n%s", configuration)
	}
	for _, name := range shardNames {
		if err := s.fill(ctx, name, options); err != nil {
			return nil, err
		}
	}
	dir, err := localpg.TempDir()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "bucketshift.toml")
	if err := os.WriteFile(path, []byte(configuration+shardsConfiguration), 0o600); err != nil {
		return nil, err
	}
	s.env = append(s.env, "BUCKETSHIFT_CONFIG="+path)
	_, err = s.run(ctx, "init")
	return s, err
}

func (s *stage) say(format string, args ...any) { fmt.Fprintf(s.progress, format+"\n", args...) }

func (s *stage) startServers(ctx context.Context) ([]string, error) {
	installation, err := localpg.Find(ctx, "")
	if err != nil {
		return nil, err
	}
	s.say("Starting three throwaway PostgreSQL %d servers.", installation.Version)
	urls := make([]string, len(shardNames))
	for i := range urls {
		server, err := localpg.Start(ctx, localpg.Options{Bin: installation.Bin})
		if err != nil {
			return nil, err
		}
		if urls[i], err = server.CreateDatabase(ctx, "app"); err != nil {
			return nil, err
		}
	}
	return urls, nil
}

func (s *stage) on(ctx context.Context, shard string, work func(*pgx.Conn) error) error {
	config, err := pgx.ParseConfig(s.urls[shard])
	if err != nil || s.urls[shard] == "" {
		// pgx's error would quote the URL, and maybe its password.
		return refusal.New(refusal.Usage, "the --server for %s is not a valid URL", shard).Then("write it as postgres://user@host:port/database")
	}
	config.ConnectTimeout = connectTimeout
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return fmt.Errorf("%s: %w", shard, err)
	}
	defer conn.Close(ctx)
	return work(conn)
}

// checkServers runs before the first write, because init would register any real tenants that it found.
func (s *stage) checkServers(ctx context.Context) error {
	seen := map[string]string{}
	for _, name := range shardNames {
		var identity, walLevel, table string
		err := s.on(ctx, name, func(conn *pgx.Conn) error {
			return conn.QueryRow(ctx, `
				SELECT concat_ws(' ', pg_postmaster_start_time(), inet_server_port(), current_database()), current_setting('wal_level'),
				       coalesce((SELECT min(oid::regclass::text) FROM pg_class WHERE relkind IN ('r', 'p')
				                 AND relnamespace::regnamespace::text !~ '^(pg_|information_schema$)'), '')`).Scan(&identity, &walLevel, &table)
		})
		switch {
		case err != nil:
			return err
		case table != "":
			return refusal.New(refusal.Refused, "the database for %s is not empty: it has the table %s", name, refusal.Printable(table)).
				Then("give the demo three new databases; with Compose, run docker compose down first")
		case walLevel != "logical":
			return refusal.New(refusal.Refused, "%s has wal_level = %s", name, walLevel).Then("set wal_level = logical and restart it")
		case seen[identity] != "":
			return refusal.New(refusal.Usage, "%s and %s are the same database", seen[identity], name).Then("give three different ones")
		}
		seen[identity] = name
	}
	return nil
}

func (s *stage) fill(ctx context.Context, shard string, options Options) error {
	return s.on(ctx, shard, func(conn *pgx.Conn) error {
		if options.By != keyspace.ByValue {
			_, err := conn.Exec(ctx, workload.KeyedSchema)
			return err
		}
		if _, err := conn.Exec(ctx, workload.Schema); err != nil {
			return err
		}
		for _, bucket := range buckets {
			if firstOwner(bucket) != shard {
				continue
			}
			rows := options.Rows
			if options.Web {
				rows = max(1, int(webShares[bucket]*float64(rows)))
			}
			if _, err := conn.Exec(ctx, workload.Seed, bucket, rows); err != nil {
				return err
			}
		}
		_, err := conn.Exec(ctx, "ANALYZE items")
		return err
	})
}

func (s *stage) rows(ctx context.Context, shard, bucket string) (rows workload.Rows, err error) {
	err = s.on(ctx, shard, func(conn *pgx.Conn) (err error) {
		rows, err = workload.ReadRows(ctx, conn, bucket)
		return err
	})
	return rows, err
}

func (s *stage) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.program, args...)
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = s.env, s.progress, localpg.ChildAttributes()
	return cmd
}

// run returns the command's JSON.
func (s *stage) run(ctx context.Context, args ...string) ([]byte, error) {
	line := "bucketshift " + strings.Join(args, " ")
	s.say("$ %s", line)
	out, err := s.command(ctx, append(args, "--json")...).Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w %s", line, err, out)
	}
	return out, nil
}

func (s *stage) move(ctx context.Context, bucket string) (move Move, err error) {
	out, err := s.run(ctx, "move", bucket, "--to", target)
	if err == nil {
		err = json.Unmarshal(out, &move)
	}
	return move, err
}

// startListener starts a command that works until ctx ends, and returns the address that its first line ends with.
func (s *stage) startListener(ctx context.Context, name, address string, env ...string) (cmd *exec.Cmd, listening string, err error) {
	s.say("$ bucketshift %s --listen %s", name, address)
	cmd = s.command(ctx, name, "--listen", address)
	cmd.Env = slices.Concat(cmd.Env, env)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, cancelTimeout
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, "", err
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return nil, "", fmt.Errorf("bucketshift %s did not start: %w", name, cmd.Wait())
	}
	return cmd, strings.TrimSpace(line[strings.LastIndex(line, " "):]), nil
}
