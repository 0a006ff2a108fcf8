package ddl_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema/ddl"
	"github.com/jackc/pgx/v5/pgxpool"
)

func TestThereAndBack(t *testing.T) {
	p := everything(t)
	original := p.dump(p.source)
	_, err := p.apply(ddl.Options{})
	must(t, err)
	plan := p.plan()
	if !plan.Early().Empty() || len(plan.Indexes()) != 4 {
		t.Fatalf("early: %q, indexes: %v", plan.Early().First(), plan.Indexes())
	}
	for _, index := range plan.Indexes() {
		p.target.Exec(index.Create)
	}
	p.follow()
	p.assertEqual()
	if got := p.target.Value(`SELECT n FROM "Te'n ""1".a_sum`); got != "0" {
		t.Errorf("the materialized view has %q", got)
	}

	_, err = ddl.Apply(t.Context(), p.source.pool, p.scope, &ddl.Definitions{}, nil, ddl.Options{})
	must(t, err)
	if p.source.Int("SELECT count(*) FROM pg_namespace WHERE nspname = $1", tenant) != 0 {
		t.Fatal("no definitions were applied, and the schema is still there")
	}
	p.source, p.target, p.memory = p.target, p.source, &ddl.Memory{}
	p.follow()
	p.assertSameDump(original, p.dump(p.target))
}

func TestAWholeDatabase(t *testing.T) {
	p := everything(t)
	p.scope = ddl.Scope{All: true}
	p.source.Exec(`CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE TABLE mail (address ext.citext UNIQUE);
		GRANT CREATE ON SCHEMA public TO writer; SELECT lo_create(0)`)
	p.expectObstacles("large objects")
	p.source.Exec("SELECT lo_unlink(oid) FROM pg_largeobject_metadata")
	p.expectObstacles()
	p.follow()
	p.assertEqual()
}

func TestChosenTables(t *testing.T) {
	p := newPair(t, ddl.Scope{Tables: []string{`"a"."t"`, `"public"."u"`, `"nowhere"."v"`}})
	p.both(`CREATE TABLE neighbour (); CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN END'`)
	p.source.Exec(`CREATE SCHEMA a; GRANT USAGE ON SCHEMA a TO PUBLIC; CREATE TABLE u (id serial);
		CREATE TABLE a.t (id int GENERATED ALWAYS AS IDENTITY) PARTITION BY HASH (id);
		CREATE TABLE t0 PARTITION OF a.t FOR VALUES WITH (MODULUS 1, REMAINDER 0)`)
	p.target.Exec("CREATE SEQUENCE u_id_seq AS int") // as after a crash
	p.follow()
	p.assertEqual()

	p.source.Exec("CREATE TABLE a.unchosen (); COMMENT ON SCHEMA a IS 'not followed'")
	p.target.Exec("CREATE TRIGGER zz_bucketshift_guard BEFORE INSERT ON u EXECUTE FUNCTION guard()")
	if plan := p.plan(); !plan.Empty() {
		t.Errorf("%s is not in the scope", plan.First())
	}

	p.source.Exec("ALTER TABLE u ADD n int")
	p.target.Exec("INSERT INTO t0 OVERRIDING SYSTEM VALUE VALUES (1); CREATE VIEW outside AS SELECT * FROM u")
	if surplus := fmt.Sprint(p.plan().Surplus()); surplus != `[table public.u]` {
		t.Errorf("surplus %v", surplus)
	}
	stop := errors.New("stop")
	refuse := func(_ *pipeline.Tx, tables []string) error {
		if fmt.Sprint(tables) != `["public"."u"]` {
			t.Errorf("dropping %v", tables)
		}
		return stop
	}
	if _, err := p.apply(ddl.Options{BeforeDrop: refuse}); !errors.Is(err, stop) {
		t.Errorf("BeforeDrop did not stop it: %v", err)
	}
	if _, err := p.apply(ddl.Options{}); !refusal.Is(err) || !strings.Contains(err.Error(), "view public.outside depends") {
		t.Errorf("a view outside the scope is in the way: %v", err)
	}
	p.target.Exec("DROP VIEW outside")
	p.follow()
	if p.target.Int("SELECT count(*) FROM a.t") != 1 {
		t.Error("another table has lost its row")
	}
}

func TestRowsPostponeConstraints(t *testing.T) {
	p := newPair(t, ddl.Scope{Schemas: []string{"a"}})
	p.source.Exec("CREATE SCHEMA a; CREATE TABLE a.t (id int, n int); CREATE TABLE a.u (id int)")
	p.follow()
	p.target.Exec("INSERT INTO a.t VALUES (1, NULL), (1, 1); INSERT INTO a.u VALUES (2)")
	p.source.Exec(`ALTER TABLE a.t ADD UNIQUE (id), ALTER n SET NOT NULL; ALTER TABLE a.u ADD FOREIGN KEY (id) REFERENCES a.t (id);
		COMMENT ON TABLE a.t IS 'arrives anyway'`)
	for _, c := range []struct{ postponed, then string }{
		{"[not null a.t.n constraint t_id_key on a.t]", "DELETE FROM a.t WHERE n IS NULL"},
		{"[foreign key u_id_fkey on a.u]", "DELETE FROM a.u"},
	} {
		postponed, err := p.apply(ddl.Options{Late: true})
		if err != nil || fmt.Sprint(postponed) != c.postponed || p.target.Value("SELECT obj_description('a.t'::regclass)") == "" {
			t.Fatalf("postponed %v, want %s: %v", postponed, c.postponed, err)
		}
		p.target.Exec(c.then)
	}
	p.follow()
	p.assertEqual()
}

func TestEmptyTablesAreLoadedWithoutIndexes(t *testing.T) {
	p := newPair(t, ddl.Scope{Schemas: []string{"a"}})
	p.source.Exec(`CREATE SCHEMA a; SET search_path = a; CREATE TABLE empty (v varchar UNIQUE); CREATE TABLE loaded (n int);
		CREATE INDEX respelled ON empty (v) WHERE v IN ('a', 'b'); CREATE INDEX ON loaded (n);
		ALTER TABLE empty ADD CHECK (v > 'a') NOT VALID;
		CREATE TABLE parts (n int) PARTITION BY LIST (n); CREATE TABLE part PARTITION OF parts DEFAULT; CREATE INDEX ON parts (n)`)
	p.follow()
	p.target.Exec("INSERT INTO a.loaded VALUES (1)")
	p.memory = &ddl.Memory{}
	_, err := p.apply(ddl.Options{})
	must(t, err)
	const indexes = "SELECT indexname FROM pg_indexes WHERE schemaname = 'a' ORDER BY 1"
	if got := p.target.Query(indexes); !slices.Equal(got, []string{"empty_v_key", "loaded_n_idx"}) {
		t.Errorf("the target has %v", got)
	}
	p.target.Exec("INSERT INTO a.empty VALUES ('a')")
	for _, index := range p.plan().Indexes() {
		p.target.Exec(index.Create)
	}
	built := p.target.Int("SELECT 'a.respelled'::regclass::oid::int8")
	if p.follow(); p.target.Int("SELECT 'a.respelled'::regclass::oid::int8") != built {
		t.Error("an index that the server prints differently was built twice")
	}
}

func TestApplyGivesWayToOthersLocks(t *testing.T) {
	p := newPair(t, ddl.Scope{Schemas: []string{"a"}})
	p.both("CREATE TABLE plans (id int PRIMARY KEY)")
	p.source.Exec("CREATE SCHEMA a; CREATE TABLE a.t (id int REFERENCES plans)")
	writer, source := p.target.Connect(), p.read(p.source)
	_, err := writer.Exec(t.Context(), "BEGIN; INSERT INTO plans VALUES (1)")
	must(t, err)
	done := make(chan error, 1)
	go func() {
		_, err := ddl.Apply(t.Context(), p.target.pool, p.scope, source, p.memory, ddl.Options{})
		done <- err
	}()
	p.target.Await("Apply to wait", "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted")
	p.target.Exec("SET lock_timeout = '5s'; INSERT INTO plans VALUES (2)")
	_, err = writer.Exec(t.Context(), "COMMIT")
	must(t, errors.Join(err, <-done))
	p.assertEqual()
}

func TestTransactionsTakeFewLocks(t *testing.T) {
	p := newPair(t, ddl.Scope{Schemas: []string{"a"}})
	p.source.Exec(`CREATE SCHEMA a; CREATE TABLE a.t0 (id int PRIMARY KEY); DO $$ BEGIN FOR i IN 1..45 LOOP
		EXECUTE format('CREATE TABLE a.t%s (id serial PRIMARY KEY, up int REFERENCES a.t%s, %s)', i, i - 1,
		  (SELECT string_agg(format('c%s text DEFAULT 1 UNIQUE', n), ', ') FROM generate_series(1, 6) n));
		END LOOP; END $$`)
	must(t, p.target.pool.AcquireFunc(t.Context(), func(conn *pgxpool.Conn) error {
		pipeline.BeforeEachCommit(conn.Conn().PgConn(), "SELECT 1 / (count(*) < 800)::int FROM pg_locks WHERE pid = pg_backend_pid()")
		return nil
	}))
	p.follow()
	_, err := ddl.Apply(t.Context(), p.target.pool, p.scope, &ddl.Definitions{}, p.memory, ddl.Options{})
	must(t, err)
}
