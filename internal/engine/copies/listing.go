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
	runs   []run
	files  map[uint32]int64 // each leaf's relfilenode, unless the part is deleted by its range
}

// run is the rows that one bucket has in one part, or some of those.
type run struct {
	part    *part
	listing *listing
	bucket  string
	rows    []located
	// In a part that is deleted by its range, these stand for the rows: their digest, and the transactions that wrote them.
	whole   verify.Digest
	writers []uint32
}

func (r run) count() int64 { return r.whole.Rows + int64(len(r.rows)) }

func (r run) digest() verify.Digest {
	if r.rows == nil {
		return r.whole
	}
	return verify.Total(len(r.rows), func(i int) int64 { return r.rows[i].hash })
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

// list gives parts their listings.
func (c Copy) list(ctx context.Context, parts []*part) error {
	var f pipeline.Pipeline
	rows := make([][]located, len(parts))
	for i, p := range parts {
		if p.listing = (&listing{}); p.byRange {
			c.askWriters(&f, p)
		} else {
			c.askRows(&f, p, &rows[i])
		}
	}
	err := f.To(ctx, c.DB)
	for i, p := range parts {
		c.addRuns(p, rows[i])
		for _, r := range p.listing.runs {
			p.listing.digest = p.listing.digest.Plus(1, r.digest())
		}
	}
	return err
}

// addRuns divides a part's rows by their buckets, each in the order of its pages.
func (c Copy) addRuns(p *part, rows []located) {
	slices.SortFunc(rows, func(a, b located) int {
		if a.bucket != b.bucket {
			return int(a.bucket) - int(b.bucket)
		}
		return cmp.Compare(uint64(a.leaf)<<32|uint64(a.block), uint64(b.leaf)<<32|uint64(b.block))
	})
	for len(rows) > 0 {
		n, _ := slices.BinarySearchFunc(rows, int(rows[0].bucket)+1, func(row located, next int) int { return int(row.bucket) - next })
		p.listing.runs = append(p.listing.runs, run{part: p, listing: p.listing, bucket: c.Scope.Buckets()[rows[0].bucket], rows: rows[:n]})
		rows = rows[n:]
	}
}

func (c Copy) askWriters(f *pipeline.Pipeline, p *part) {
	t, groups := p.Table, "HAVING count(*) > 0"
	if c.Scope.Many() {
		groups = "GROUP BY " + schema.Select("t", []*schema.Column{t.Bucket}) // in the order of its index
	}
	// The binary form of an array has a header, and then each element behind its length. Printing the ids would cost as much as hashing them.
	const header, element = 20, 8
	f.Once(fmt.Sprintf("SELECT %s, array_send(array_agg(t.xmin)), %s FROM %s t WHERE %s %s",
		verify.DigestColumns(p.form.hash(t)), c.Scope.Name(t, "t"), t.From(), c.Scope.InRange(p.Range, "t"), groups)).About(t).Scan(func(row pipeline.Row) error {
		array, err := row.Bytes(2)
		if err != nil {
			return err
		}
		r := run{part: p, listing: p.listing, whole: verify.ScanDigest(row)}
		for i := header; i < len(array); i += element {
			r.writers = append(r.writers, binary.BigEndian.Uint32(array[i+element-xidBytes:]))
		}
		r.writers = slices.Clone(seq.Distinct(r.writers)) // the clone frees the room of the repeated ids
		r.bucket, err = c.bucket(row[3])
		p.listing.runs = append(p.listing.runs, r)
		return err
	})
}

func (c Copy) askRows(f *pipeline.Pipeline, p *part, rows *[]located) {
	t, l := p.Table, p.listing
	// Each column costs the server about as much as hashing one.
	columns := p.form.hash(t) + ", t.ctid, t.xmin"
	if t.Partitioned() || c.Scope.Many() {
		columns += ", t.tableoid, " + c.Scope.Name(t, "t")
	}
	*rows, l.files = make([]located, 0, p.Rows), map[uint32]int64{}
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
		*rows = append(*rows, found)
		return nil
	})
	// VACUUM FULL gives rows other places and keeps their xmin. It cannot have run since the listing, whose lock is still held.
	f.Add(`SELECT leaf, pg_relation_filenode(leaf) FROM unnest($1::oid[]) leaf`, pipeline.Text(pg.OIDArray(schema.LeafOIDs(t)))).
		Each(func(row pipeline.Row) { l.files[uint32(row.Int(0))] = row.Int(1) })
}
