package client

import (
	"crypto/sha256"
	"encoding/binary"
)

// BucketOf maps a key to one of the buckets 0 to n-1, for an application that has no tenant
// to shard by. It panics unless n is positive. The mapping will never change, and this SQL
// gives the same number in any database encoding:
//
//	('x' || left(encode(sha256(convert_to(key::text, 'UTF8')), 'hex'), 8))::bit(32)::bigint % n
//
// Spell the key as PostgreSQL prints it: a number in decimal, a UUID in lower case with hyphens.
func BucketOf(key string, n int) int {
	if n <= 0 {
		panic("bucketshift: BucketOf needs a positive number of buckets")
	}
	sum := sha256.Sum256([]byte(key))
	return int(int64(binary.BigEndian.Uint32(sum[:])) % int64(n))
}
