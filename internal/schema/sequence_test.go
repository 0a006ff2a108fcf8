package schema_test

import (
	"math"
	"testing"

	"github.com/bucketshift/bucketshift/internal/schema"
)

func TestPastKeepsStepOffsetAndRange(t *testing.T) {
	at := func(last, step int64) schema.Sequence {
		return schema.Sequence{Last: last, Called: true, Step: step, Min: math.MinInt64, Max: math.MaxInt64}
	}
	fresh := schema.Sequence{Last: 1, Step: 1, Min: 1, Max: 1000}
	for name, c := range map[string]struct {
		target, source schema.Sequence
		skip, last     int64
	}{
		"behind":             {at(3, 1), at(10, 1), 7, 10},
		"ahead":              {at(30, 1), at(10, 1), 0, 0},
		"never called":       {fresh, at(1, 1), 1, 1},
		"neither called":     {fresh, fresh, 0, 0},
		"own step":           {at(3, 10), at(47, 1), 4, 43},
		"interleaved":        {at(2, 16), at(1601, 16), 0, 0},
		"steps that meet":    {at(2, 4), at(20, 6), 4, 18},
		"descending":         {at(-1, -1), at(-9, -1), 8, -9},
		"opposite ways":      {at(1, 1), at(9, -1), 0, 0},
		"beyond its range":   {fresh, at(5000, 1), 0, 0},
		"the end of bigints": {at(1, 1), at(math.MaxInt64, 1), math.MaxInt64 - 1, math.MaxInt64},
	} {
		if skip, last := c.target.Past(c.source); skip != c.skip || last != c.last {
			t.Errorf("%s: skips %d up to %d, want %d up to %d", name, skip, last, c.skip, c.last)
		}
	}
}
