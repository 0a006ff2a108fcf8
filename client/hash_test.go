package client_test

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/bucketshift/bucketshift/client"
	"github.com/bucketshift/bucketshift/internal/testkit/pgtest"
)

// The expression comes from the pages that show it, so that none of them can drift.
func TestBucketOfAgreesWithTheDocumentedSQL(t *testing.T) {
	db := pgtest.NewDB(t)
	for _, page := range []string{"hash.go", "../docs/reference/sql.md"} {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		expression := regexp.MustCompile(`\('x' \|\| .* % n`).Find(text)
		for _, keys := range []string{
			`generate_series(-50, 200)`,
			`unnest('{9223372036854775807,-9223372036854775808}'::bigint[])`,
			`unnest('{A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11}'::uuid[])`,
			`unnest(ARRAY['', ' ', 'Zoë', '東京', '🙂', 'a\b', '\x41', 'it''s', E'two\nlines', repeat('long', 5000)])`,
		} {
			rows := db.Query(fmt.Sprintf(`SELECT n, %s, key FROM %s key, unnest('{1,3,256,2147483647}'::int[]) n`, expression, keys))
			if len(rows) < 4 {
				t.Fatalf("%s gave %d rows", keys, len(rows))
			}
			for _, row := range rows {
				columns := strings.SplitN(row, "|", 3)
				n, err := strconv.Atoi(columns[0])
				if err != nil {
					t.Fatal(err)
				}
				if got := client.BucketOf(columns[2], n); strconv.Itoa(got) != columns[1] {
					t.Errorf("BucketOf(%.40q, %d) = %d, but the SQL in %s gives %s", columns[2], n, got, page, columns[1])
				}
			}
		}
	}
}

// Stored rows depend on these numbers.
func ExampleBucketOf() {
	fmt.Println(client.BucketOf("42", 256), client.BucketOf("ada@example.com", 1000))
	// Output: 180 445
}
