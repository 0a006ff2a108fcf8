package pg

import "github.com/bucketshift/bucketshift/internal/pg/pipeline"

// A CHECK such as starts::date = day means what it says only under the database's own time zone. So rows are written under
// the settings that the session began with, which can parse all that the pinned settings print. Nothing may be printed or hashed meanwhile.
const (
	unpinSQL = `SELECT set_config('TimeZone', NULL, true), set_config('DateStyle', NULL, true), set_config('IntervalStyle', NULL, true)`
	repin    = `set_config('TimeZone', 'UTC', true), set_config('DateStyle', 'ISO, MDY', true), set_config('IntervalStyle', 'postgres', true)`
)

// Unpin queues the change to the database's own settings, and returns what queues the change back. Both belong in one transaction.
func Unpin(f *pipeline.Pipeline) (pin func()) {
	f.Add(unpinSQL)
	return func() { f.Add("SELECT " + repin) }
}

// Returning wraps an INSERT into a table with the alias t, for use after Unpin. It returns columns as the pinned settings print them.
func Returning(insert, columns string) string {
	return "WITH w AS (" + insert + " RETURNING t.*) SELECT " + columns + " FROM w t WHERE (SELECT concat(count(*), " + repin + ") FROM w) IS NOT NULL"
}
