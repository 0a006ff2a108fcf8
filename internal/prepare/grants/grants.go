// Package grants finds the privileges that bucketshift's role lacks, and writes the statements that give them.
package grants

import (
	_ "embed"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

//go:embed missing.sql
var missingQuery string

// Use is what the role will do on a shard.
type Use struct {
	Source, Target bool
	Enforce        bool // add guard triggers
}

// Lack is one thing that the role may not do.
type Lack struct {
	What       string // completes "the role may not"
	Statements []string
}

// Script puts the statements on a line each.
func Script(lacks ...Lack) string {
	var lines []string
	for _, lack := range lacks {
		for _, statement := range lack.Statements {
			lines = seq.AppendNew(lines, statement)
		}
	}
	return strings.Join(lines, "\n")
}

// Ask queues the question what the batch's role lacks.
func Ask(batch *pgx.Batch, layout *schema.Layout, use Use, each func(Lack)) {
	var referred []uint32
	published := slices.Concat(layout.Moving, seq.Filter(layout.Shared, func(t *schema.Table) bool { return t.Owned }))
	for _, t := range published {
		for _, fk := range t.ReferencedBy {
			referred = append(referred, fk.Child.OID)
		}
	}
	for _, t := range slices.Concat(layout.Moving, layout.Shared) {
		for _, fk := range t.References {
			referred = append(referred, fk.Parent.OID)
		}
	}
	var sequenceSchemas, sequences []string
	for _, name := range layout.SequenceNames() {
		sequenceSchemas, sequences = append(sequenceSchemas, name.Schema), append(sequences, name.Object)
	}
	// The query finds the outcomes in settings that last as long as the batch's transaction.
	batch.Queue(pg.Try("SET LOCAL session_replication_role = replica", "SET LOCAL bucketshift.cannot_be_replica = on"))
	batch.Queue(pg.Try("PERFORM pg_drop_replication_slot('no slot can have this name')", "SET LOCAL bucketshift.cannot_stream = on"))
	pg.Each(batch.Queue(missingQuery, pgx.NamedArgs{
		"source": use.Source, "target": use.Target, "enforce": use.Enforce,
		"follows": slices.ContainsFunc(layout.Moving, func(t *schema.Table) bool { return t.Follows != nil }),
		"moving":  schema.OIDs(published), "with_partitions": schema.OIDs(schema.WithPartitions(published...)),
		"shared": schema.OIDs(layout.Shared), "referred": referred, "sequence_schemas": sequenceSchemas, "sequences": sequences,
	}), each)
}
