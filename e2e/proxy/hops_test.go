package proxy_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
)

func TestAChangeOfShardCostsARoundTripOnlyAfterADeallocation(t *testing.T) {
	r := newRig(t, keys)
	s := connectRaw(t, r.proxy.URL)
	on := func(tenant, sql string) (answer string, trips int) {
		before := r.trips()
		answer = s.exchange(append(extended("/*tenant="+tenant+"*/"+sql), &pgproto3.Sync{})...)
		if strings.Contains(answer, "ERROR") {
			t.Fatal(answer)
		}
		return answer, r.trips() - before
	}
	const listed = "SELECT 'still ' || name FROM pg_prepared_statements WHERE name = 'kept'"
	on("1", "TABLE notes")
	on("2", "PREPARE kept AS TABLE notes")
	on("2", "EXECUTE kept")
	on("1", "TABLE notes")
	if _, trips := on("2", "TABLE notes"); trips != 1 {
		t.Errorf("going back to a shard takes %d round trips", trips)
	}
	if answer, _ := on("2", listed); !strings.Contains(answer, "still kept") {
		t.Errorf("the statement is gone:\n%s", answer)
	}
	on("1", "TABLE notes")
	on("1", "DEALLOCATE kept")
	if answer, _ := on("2", listed); strings.Contains(answer, "still kept") {
		t.Errorf("the other shard keeps the statement:\n%s", answer)
	}
}
