package preflight

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// A page of values goes to the target when it has this many rows or bytes.
const (
	pageRows  = 5000
	pageBytes = 4 << 20
)

// values is copies of rows, which stay valid after their pipeline has read on.
type values []pipeline.Row

func (v *values) add(row pipeline.Row) (bytes int) {
	kept := make(pipeline.Row, len(row))
	for i, value := range row {
		kept[i], bytes = slices.Clone(value), bytes+len(value)
	}
	*v = append(*v, kept)
	return bytes
}

// args are the parameters of schema.Unnest.
func (v values) args() (args []pipeline.Arg) {
	for column := range v[0] {
		args = append(args, pipeline.Column(len(v), func(i int) (string, bool) { return string(v[i][column]), v[i][column] != nil }))
	}
	return args
}

// probe reads values on the source, and asks the target about them, a page at a time.
type probe struct {
	table *schema.Table
	read  string
	args  []pipeline.Arg
	ask   string             // takes the values as schema.Unnest does; without it, found gets the source's rows
	found func(pipeline.Row) // for each row of the answer
	// firstOnly stops the probe at the first row that is found, and done says that it has stopped.
	firstOnly, done bool
	// unpinned asks under the database's own settings, as its checks would run.
	unpinned bool

	page  values
	bytes int
}

func (p *probe) String() string { return p.table.String() }

func (p *probe) note(row pipeline.Row) {
	if !p.done {
		p.found(row)
		p.done = p.firstOnly
	}
}

// probe runs probes, in one pipeline to each shard for as many tables as may be locked at once, and one more for each full page.
func (e *examiner) probe(ctx context.Context, probes []*probe) error {
	ask := func(f *schema.Reads, p *probe) {
		if len(p.page) == 0 || p.done {
			return
		}
		if p.unpinned {
			defer pg.Unpin(&f.Pipeline)()
		}
		f.Once(p.ask, p.page.args()...).About(p).Each(p.note)
	}
	for _, some := range copier.Bundle(probes, func(p *probe) copier.Piece { return copier.Piece{Range: schema.Range{Table: p.table}} }) {
		err := e.send(ctx, e.source.DB, some, func(f *schema.Reads, p *probe) {
			f.Once(p.read, p.args...).About(p).Scan(func(row pipeline.Row) error {
				if p.ask == "" || p.done {
					p.note(row)
					return nil
				}
				p.bytes += p.page.add(row)
				if len(p.page) < pageRows && p.bytes < pageBytes {
					return nil
				}
				err := e.send(ctx, e.target.DB, []*probe{p}, ask)
				p.page, p.bytes = nil, 0
				return err
			})
		})
		if err == nil {
			err = e.send(ctx, e.target.DB, some, ask)
		}
		if err != nil {
			return err
		}
		for _, p := range some {
			p.page = nil
		}
	}
	return nil
}

// send goes on past a probe that fails for a reason which is a finding, so that one table hides nothing of the others.
func (e *examiner) send(ctx context.Context, db *pgxpool.Pool, probes []*probe, queue func(*schema.Reads, *probe)) error {
	for {
		var f schema.Reads
		for _, p := range probes {
			queue(&f, p)
		}
		err := f.To(ctx, db)
		failure, ok := errors.AsType[*pipeline.Failure](err)
		if !ok {
			return err
		}
		i := slices.IndexFunc(probes, func(p *probe) bool { return failure.Subject == p })
		switch code := pg.Code(err); {
		case code == "" || pg.Transient(err):
			return err
		case e.unsound: // a missing column or privilege, which has been named
		case db == e.target.DB && !strings.HasPrefix(code, "42"):
			e.add(Error, e.target.Name, found("%s has a value that %s rejects: %v", probes[i].table, e.target.Name, failure.Err).
				Then("correct that value, or define the column alike on both"))
		default:
			return err
		}
		probes[i].done, probes = true, probes[i+1:]
	}
}
