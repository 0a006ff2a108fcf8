package copies

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/verify"
)

// Listings take up to this much memory at once.
const bytesPerListing, locatedBytes, xidBytes = 48 << 20, 24, 4

// listing names the row versions of a part, as one snapshot has seen them.
type listing struct {
	digest verify.Digest
	// writers is the transactions that wrote the rows of a part that is deleted by its range.
	writers []uint32
	// Any other part has these.
	rows  []located
	files map[uint32]int64 // each leaf's relfilenode
}

func (p *part) listingBytes(rows int64) int64 {
	if p.byRange {
		return rows * xidBytes
	}
	return rows * locatedBytes
}

// located is one version of a row, by where it is stored and the transaction that wrote it. Finding it again needs no index and no hash.
type located struct {
	hash              int64
	leaf, block, xmin uint32
	item, bucket      uint16 // the latter in the scope
}

func digestOf(rows []located) verify.Digest {
	return verify.Total(len(rows), func(i int) int64 { return rows[i].hash })
}

// list gives parts their listings. Rows are in the order of their buckets and then of their places.
func (c Copy) list(ctx context.Context, parts []*part) error {
	var f pipeline.Pipeline
	for _, p := range parts {
		if p.byRange {
			c.askWriters(&f, p)
		} else {
			c.askRows(&f, p)
		}
	}
	err := f.To(ctx, c.DB)
	for _, p := range parts {
		if l := p.listing; !p.byRange {
			l.digest = digestOf(l.rows)
			slices.SortFunc(l.rows, func(a, b located) int {
				if a.bucket != b.bucket {
					return int(a.bucket) - int(b.bucket)
				}
				return cmp.Compare(uint64(a.leaf)<<32|uint64(a.block), uint64(b.leaf)<<32|uint64(b.block))
			})
		}
	}
	return err
}

func (c Copy) askWriters(f *pipeline.Pipeline, p *part) {
	t, l := p.Table, &listing{}
	p.listing = l
	// The binary form of an array has a header, and then each element behind its length. Printing the ids would cost as much as hashing them.
	const header, element = 20, 8
	f.Once(fmt.Sprintf("SELECT %s, array_send(array_agg(t.xmin)) FROM %s t WHERE %s",
		verify.DigestColumns(p.form.hash(t)), t.From(), c.Scope.InRange(p.Range, "t"))).About(t).Scan(func(row pipeline.Row) error {
		array, err := row.Bytes(2)
		for i := header; i < len(array); i += element {
			l.writers = append(l.writers, binary.BigEndian.Uint32(array[i+element-xidBytes:]))
		}
		l.digest, l.writers = verify.ScanDigest(row), slices.Clone(seq.Distinct(l.writers)) // the clone frees the room of the repeated ids
		return err
	})
}

func (c Copy) askRows(f *pipeline.Pipeline, p *part) {
	t := p.Table
	// Each column costs the server about as much as hashing one.
	columns := p.form.hash(t) + ", t.ctid, t.xmin"
	if t.Partitioned() || c.Scope.Many() {
		columns += ", t.tableoid, " + c.Scope.Name(t, "t")
	}
	l := &listing{rows: make([]located, 0, p.Rows), files: map[uint32]int64{}}
	p.listing = l
	f.Once(fmt.Sprintf("SELECT %s FROM %s t WHERE %s", columns, t.From(), c.Scope.InRange(p.Range, "t"))).Binary().About(t).Scan(func(row pipeline.Row) error {
		be := binary.BigEndian
		found := located{hash: int64(be.Uint64(row[0])), leaf: t.OID, block: be.Uint32(row[1]), item: be.Uint16(row[1][4:]), xmin: be.Uint32(row[2])}
		if len(row) > 3 {
			bucket, err := c.bucket(row[4])
			if err != nil {
				return err
			}
			number, _ := slices.BinarySearch(c.Scope.Buckets(), bucket)
			found.leaf, found.bucket = be.Uint32(row[3]), uint16(number)
		}
		l.rows = append(l.rows, found)
		return nil
	})
	// VACUUM FULL gives rows other places and keeps their xmin. It cannot have run since the listing, whose lock is still held.
	f.Add(`SELECT leaf, pg_relation_filenode(leaf) FROM unnest($1::oid[]) leaf`, pipeline.Text(pg.OIDArray(schema.LeafOIDs(t)))).
		Each(func(row pipeline.Row) { l.files[uint32(row.Int(0))] = row.Int(1) })
}

// run is the rows that one bucket has in one part, or some of those.
type run struct {
	part    *part
	listing *listing
	rows    []located // nil for all the rows of a part that is deleted by its range
}

func (r run) bucket() uint16 {
	if r.rows == nil {
		return 0
	}
	return r.rows[0].bucket
}

func (r run) count() int64 {
	if r.rows == nil {
		return r.listing.digest.Rows
	}
	return int64(len(r.rows))
}

func (r run) digest() verify.Digest {
	if r.rows == nil {
		return r.listing.digest
	}
	return digestOf(r.rows)
}

// runs divides a part that has been listed.
func (p *part) runs() (runs []run) {
	if p.byRange {
		return []run{{part: p, listing: p.listing}}
	}
	for rest := p.listing.rows; len(rest) > 0; {
		n, _ := slices.BinarySearchFunc(rest, int(rest[0].bucket)+1, func(row located, next int) int { return int(row.bucket) - next })
		runs, rest = append(runs, run{p, p.listing, rest[:n]}), rest[n:]
	}
	return runs
}
