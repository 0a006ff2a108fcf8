package failover

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/cluster"
	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// Waive lets the moves so far, and their cleanups, go on without one of a shard's standbys. That is named by its application_name, as
// a host of the shard's URL, or by its idle slot. The waiver of a slot also covers later moves, until the slot is used again.
func Waive(ctx context.Context, c *cluster.Cluster, name, standby string) error {
	shard, err := c.Shard(ctx, name)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	wanted := strings.ToValidUTF8(strings.ReplaceAll(standby, "\x00", "?"), "?")
	var hosts, known []string
	if all := pg.Hosts(shard.Server); len(all) > 1 {
		hosts = seq.Map(all, func(h config.Server) string { return h.Name })
	}
	// A shard that has failed over may have lost the claim of a move that waits for its standbys.
	var latest int64
	if slices.Contains(hosts, wanted) {
		if err := c.Catalog.DB.QueryRow(ctx, `SELECT coalesce(max(group_id), 0) FROM bucketshift.move`).Scan(&latest); err != nil {
			return c.Catalog.Explain(err)
		}
	}
	var batch pgx.Batch
	batch.Queue(`SELECT bucketshift.note_standbys(coalesce(max(move_id), 0)) FROM bucketshift.claim`)
	batch.Queue(`
		INSERT INTO bucketshift.standby_seen (move_id, timeline, name, copies)
		SELECT greatest($2, (SELECT max(move_id) FROM bucketshift.claim)), bucketshift.timeline(), $1::text, 0 WHERE $1 = ANY ($3::text[])
		ON CONFLICT DO NOTHING`, wanted, latest, hosts)
	batch.Queue(`UPDATE bucketshift.standby_seen SET waived = true WHERE name = $1 AND (name <> '' OR copies > 0)`, wanted)
	batch.Queue(`
		INSERT INTO bucketshift.slot_waiver SELECT name, flushed FROM bucketshift.idle_slots() WHERE name = $1
		ON CONFLICT (slot) DO UPDATE SET restart_lsn = excluded.restart_lsn`, wanted)
	batch.Queue(`
		SELECT ARRAY(SELECT name FROM bucketshift.standby_seen WHERE timeline = bucketshift.timeline() AND copies > 0
		             UNION SELECT name FROM bucketshift.idle_slots() ORDER BY 1)`).QueryRow(func(row pgx.Row) error { return row.Scan(&known) })
	err = shard.DB.SendBatch(ctx, &batch).Close()
	if known = append(known, hosts...); err != nil || slices.Contains(known, wanted) {
		return pg.Unreachable(name, err)
	}
	remedy := "nothing waits for a standby there"
	if len(known) > 0 {
		remedy = "name one of: " + strings.Join(seq.Map(known, refusal.Arg), ", ")
	}
	return refusal.New(refusal.Usage, "%s has no standby called %s", name, refusal.Arg(standby)).Then("%s", remedy)
}
