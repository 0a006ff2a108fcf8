package decoder_test

import (
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/decoder"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestAPublicationIsEmptiedAndOutlastsItsWriters(t *testing.T) {
	db, ctx := pgtest.NewDB(t), t.Context()
	db.Exec(`
		CREATE PUBLICATION p;
		DO $$ BEGIN FOR n IN 1..120 LOOP
		  EXECUTE format('CREATE TABLE "T %s" (id int PRIMARY KEY); ALTER PUBLICATION p ADD TABLE "T %1$s"', n);
		END LOOP; END $$;
		CREATE FUNCTION refuse_unless_empty() RETURNS event_trigger LANGUAGE plpgsql
		  AS $$ BEGIN ASSERT NOT EXISTS (SELECT FROM pg_publication_rel), 'the publication still has tables'; END $$;
		CREATE EVENT TRIGGER only_empty ON ddl_command_start WHEN TAG IN ('DROP PUBLICATION') EXECUTE FUNCTION refuse_unless_empty()`)
	writer, dropper := db.Connect(), db.Connect()
	_, err := writer.Exec(ctx, `BEGIN; INSERT INTO "T 120" VALUES (1)`)
	pgtest.NoError(t, err)

	// The writer never ends, so the drop waits for it as long as it may, and then goes on.
	began := time.Now()
	pgtest.NoError(t, decoder.Slot("p").DropPublication(ctx, dropper))
	if waited := time.Since(began); waited < time.Second {
		t.Errorf("the drop has waited only %s for a writer", waited)
	}
	db.Want("SELECT count(*) FROM pg_publication", "0")
	pgtest.NoError(t, decoder.Slot("p").DropPublication(ctx, dropper))
}
