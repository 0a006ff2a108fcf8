package verify

import (
	"fmt"
	"math"
	"math/big"

	"github.com/bucketshift/bucketshift/internal/pg/pipeline"
)

// Digest counts rows and sums their hashes. So it needs no order, and the digests of ranges add up.
type Digest struct {
	Rows int64  `json:"rows"`
	Sum  string `json:"sum"` // in decimal; empty is 0
}

// Plus adds the digest of other rows, or with sign -1 takes it away.
func (d Digest) Plus(sign int64, other Digest) Digest {
	var a, b big.Int
	a.SetString(d.Sum, 10)
	b.SetString(other.Sum, 10)
	a.Add(&a, b.Mul(&b, big.NewInt(sign)))
	return digestOf(d.Rows+sign*other.Rows, &a)
}

func digestOf(rows int64, sum *big.Int) Digest {
	if sum.Sign() == 0 {
		return Digest{Rows: rows}
	}
	return Digest{Rows: rows, Sum: sum.String()}
}

// Total is the digest of n rows with these hashes.
func Total(n int, hash func(i int) int64) Digest {
	var high, low int64 // the sums of the halves, which cannot overflow below 2^31 rows
	for i := range n {
		h := hash(i)
		high, low = high+h>>32, low+h&math.MaxUint32
	}
	sum := big.NewInt(high)
	return digestOf(int64(n), sum.Lsh(sum, 32).Add(sum, big.NewInt(low)))
}

// DigestColumns digests the rows of a query whose hashes are the expression. ScanDigest reads them.
func DigestColumns(hash string) string {
	return fmt.Sprintf("count(*), coalesce(nullif(sum(%s), 0)::text, '')", hash)
}

// ScanDigest reads DigestColumns.
func ScanDigest(row pipeline.Row) Digest { return Digest{Rows: row.Int(0), Sum: string(row[1])} }
