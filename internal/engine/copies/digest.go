package copies

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bucketshift/bucketshift/internal/engine/copier"
	"github.com/bucketshift/bucketshift/internal/engine/pace"
	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
	"github.com/bucketshift/bucketshift/internal/tenancy"
	"github.com/bucketshift/bucketshift/verify"
)

// Copy is some buckets' rows on a shard that does not own them.
type Copy struct {
	DB     *pgxpool.Pool
	Scope  tenancy.Set
	Layout *schema.Layout
	Gate   *pace.Gate
}

func (c Copy) only(buckets []string) Copy {
	c.Scope = c.Scope.Only(buckets...)
	return c
}

// ChangedError says why a copy may hold a write that the owner lacks.
type ChangedError struct{ Why string }

func (e ChangedError) Error() string { return e.Why }

func changedIn(t *schema.Table) ChangedError {
	return ChangedError{fmt.Sprintf("its rows in %s have changed since it was left, so a write skipped the guard", t.Family)}
}

// Obstacles are by bucket. Each is a ChangedError or a refusal.
type Obstacles map[string]error

var digestSizes = copier.Sizes{Ordered: copier.Size{Rows: 200_000, Bytes: 64 << 20}, Scattered: copier.Scattered}

// Reading is the copy as it was at one reading.
type Reading struct {
	Digests map[string]Digests // by bucket
	parts   []*part
	mu      sync.Mutex
}

// part is a range of a table.
type part struct {
	copier.Piece
	form   Form
	digest verify.Digest // of all the buckets together
	// byRange says that an index finds each bucket's rows in the part and one batch can delete them all, so their places are not needed.
	byRange bool
	listing *listing // nil unless it has been listed
}

func (r *Reading) add(p *part, bucket string, digest verify.Digest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p.digest = p.digest.Plus(1, digest)
	r.Digests[bucket].Add(p.Table, p.form, digest)
}

// Add takes in some more rows of a table.
func (d Digests) Add(t *schema.Table, form Form, digest verify.Digest) {
	if id := t.Family.ID(); digest.Rows > 0 {
		d[id] = TableDigest{d[id].Plus(1, digest), form}
	}
}

// Read digests the copy, with one pass over each table.
func (c Copy) Read(ctx context.Context) (*Reading, error) {
	return c.read(ctx, func(t *schema.Table) Form { return FormOf(t.Columns) }, 0, 0)
}

// read takes the rows of a batch, or 0 unless they are to be deleted. It then lists them if they are few enough, so that deleting takes no second pass.
// largest is the most rows that one of the buckets is to have, or 0 if that is not known.
func (c Copy) read(ctx context.Context, form func(*schema.Table) Form, batchRows, largest int64) (*Reading, error) {
	sizes := digestSizes
	if batchRows > 0 && !c.Scope.Many() {
		sizes.Ordered = copier.Size{Rows: batchRows, Bytes: bytesPerDelete}
	}
	pieces, err := copier.Split(ctx, c.DB, c.Scope, c.Layout.Moving, sizes)
	if err != nil {
		return nil, err
	}
	parts := partsOf(pieces, form)
	var bytes int64
	for _, p := range parts {
		t, run := p.Table, p.Piece
		run.Rows = min(p.Rows, cmp.Or(largest, p.Rows))
		found := t.Follows == nil && (t.Indexed() || t.Walked()) && (!c.Scope.Many() || t.By.SingleValue())
		p.byRange = found && run.Rows <= batchRows && run.Volume() <= bytesPerDelete
		bytes += p.listingBytes(p.Rows)
	}
	return c.readParts(ctx, parts, batchRows > 0 && bytes <= bytesPerListing)
}

func partsOf(pieces []copier.Piece, form func(*schema.Table) Form) []*part {
	return seq.Map(pieces, func(piece copier.Piece) *part { return &part{Piece: piece, form: form(piece.Table)} })
}

func (c Copy) readParts(ctx context.Context, parts []*part, list bool) (*Reading, error) {
	r := &Reading{Digests: map[string]Digests{}, parts: parts}
	for _, bucket := range c.Scope.Buckets() {
		r.Digests[bucket] = Digests{}
	}
	return r, pace.EachRead(ctx, c.Gate, bundles(r.parts), volumeOf, func(ctx context.Context, parts []*part) (int64, error) {
		if !list {
			return 0, c.digest(ctx, r, parts)
		}
		if err := c.list(ctx, parts); err != nil {
			return 0, err
		}
		for _, p := range parts {
			for _, run := range p.listing.runs {
				r.add(p, run.bucket, run.digest())
			}
		}
		return 0, nil
	})
}

func volumeOf(parts []*part) (bytes int64) {
	for _, p := range parts {
		bytes += p.Volume()
	}
	return bytes
}

func bundles(parts []*part) [][]*part {
	return copier.Bundle(parts, func(p *part) copier.Piece { return p.Piece })
}

func (c Copy) digest(ctx context.Context, r *Reading, parts []*part) error {
	var f pipeline.Pipeline
	f.Add(`SELECT set_config('enable_sort', 'off', true)`) // the planner cannot know how few buckets there are
	for _, p := range parts {
		t := p.Table
		f.Once(fmt.Sprintf("SELECT %s, %s FROM %s t WHERE %s GROUP BY 1",
			c.Scope.Name(t, "t"), verify.DigestColumns(p.form.hash(t)), t.From(), c.Scope.InRange(p.Range, "t"))).About(t).Scan(func(row pipeline.Row) error {
			bucket, err := c.bucket(row[0])
			if err == nil {
				r.add(p, bucket, verify.ScanDigest(row[1:]))
			}
			return err
		})
	}
	return f.To(ctx, c.DB)
}

func (c Copy) bucket(value []byte) (string, error) {
	bucket, ok := c.Scope.Named(value)
	if !ok {
		return "", fmt.Errorf("the server counts a row of %q among the buckets, and bucketshift does not", value)
	}
	return bucket, nil
}

// bucketSet is buckets that are read together, which are no more than one listing can hold.
type bucketSet struct {
	buckets []string
	forms   map[string]Form // of their records, by table
	rows    int64
	largest int64 // bucket, in rows
}

// sets divides the buckets, and leaves out those whose records cannot be checked.
func (c Copy) sets(records Records, obstacles Obstacles) (sets []*bucketSet) {
	for _, bucket := range c.Scope.Buckets() {
		record := records[bucket]
		if err := c.checkable(record); err != nil {
			obstacles[bucket] = err
			continue
		}
		rows := record.Rows()
		i := slices.IndexFunc(sets, func(set *bucketSet) bool {
			return (set.rows+rows)*locatedBytes <= bytesPerListing && set.agrees(record)
		})
		if i < 0 {
			i, sets = len(sets), append(sets, &bucketSet{forms: map[string]Form{}})
		}
		set := sets[i]
		set.buckets, set.rows, set.largest = append(set.buckets, bucket), set.rows+rows, max(set.largest, rows)
		for id, table := range record.Digests {
			set.forms[id] = table.Form
		}
	}
	return sets
}

func (set *bucketSet) agrees(record *Record) bool {
	for id, table := range record.Digests {
		if known, ok := set.forms[id]; ok && (known.Hash != table.Hash || !slices.Equal(known.Columns, table.Columns)) {
			return false
		}
	}
	return true
}

func (c Copy) checkable(record *Record) error {
	switch {
	case record.Stray != "":
		return ChangedError{record.Stray}
	case !record.Sealed():
		return ChangedError{"a rollback has written to it, and other writes cannot be ruled out"}
	}
	for _, t := range c.Layout.Moving {
		recorded := record.Digests[t.Family.ID()].Columns
		if i := slices.IndexFunc(recorded, func(name string) bool { return t.Column(name) == nil }); i >= 0 {
			return ChangedError{fmt.Sprintf("%s has lost its column %s, so its rows cannot be checked", t, schema.Shown(recorded[i]))}
		}
	}
	return nil
}

// Check reads the copy, and names the buckets that are not what their records say. Each must have one.
func (c Copy) Check(ctx context.Context, records Records) (Obstacles, error) {
	c, err := c.mayHaveChanged(ctx, records)
	if err != nil {
		return nil, err
	}
	obstacles := Obstacles{}
	for _, set := range c.sets(records, obstacles) {
		_, changed, err := c.only(set.buckets).check(ctx, set, records, 0)
		if err != nil {
			return nil, err
		}
		maps.Copy(obstacles, changed)
	}
	return obstacles, nil
}

func (c Copy) check(ctx context.Context, set *bucketSet, records Records, batchRows int64) (*Reading, Obstacles, error) {
	now, err := c.read(ctx, func(t *schema.Table) Form { return set.forms[t.Family.ID()] }, batchRows, set.largest)
	if err != nil {
		return nil, nil, err
	}
	changed := Obstacles{}
	for bucket, digests := range now.Digests {
		if i := slices.IndexFunc(c.Layout.Moving, func(t *schema.Table) bool {
			return digests[t.Family.ID()].Digest != records[bucket].Digests[t.Family.ID()].Digest
		}); i >= 0 {
			changed[bucket] = changedIn(c.Layout.Moving[i])
		}
	}
	now.Digests = nil // the records say the same
	return now, changed, nil
}
