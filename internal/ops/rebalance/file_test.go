package rebalance

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestAnyBucketSurvivesSaving(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bucket := rapid.OneOf(rapid.String(), rapid.StringOf(rapid.RuneFrom([]rune("a1 \t\r\n\"#\\{é\u00a0")))).Draw(t, "bucket")
		want := Move{Bucket: bucket, Source: "s0", Target: "östlich-1"}
		f, err := parse("plan", format([]Move{want}))
		if err != nil || len(f.lines) != 1 || f.lines[0].Move != want {
			t.Fatalf("read %+v, %v", f, err)
		}
	})
}

// Not parallel, since what other tests allocate would count.
func TestTheLargestFileIsParsedInBoundedMemory(t *testing.T) {
	const move = "1 s0 s1\n"
	for _, c := range []struct{ name, text, refused string }{
		{"short lines", strings.Repeat(move, maxFileBytes/len(move)), "plan, line 500001: a plan has at most 500000 moves"},
		{"the most moves, then blank lines", strings.Repeat(move, maxFileMoves) + strings.Repeat("\n", maxFileBytes-len(move)*maxFileMoves), ""},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		f, err := parse("plan", c.text)
		runtime.ReadMemStats(&after)
		if c.refused == "" && (err != nil || len(f.lines) != maxFileMoves) || c.refused != "" && (err == nil || !strings.Contains(err.Error(), c.refused)) {
			t.Errorf("%s: got the error %v", c.name, err)
		}
		// This counts the garbage too, so the heap stays well below it.
		if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated > 300 {
			t.Errorf("%s: allocated %d MB", c.name, allocated)
		}
	}
}

func TestAnEmptyFileIsNoPlanButMayBeReplacedByOne(t *testing.T) {
	path := filepath.Join(t.TempDir(), "grow.plan")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadFile(path); err == nil || !strings.Contains(err.Error(), "is empty") {
		t.Errorf("reading an empty file gives %v", err)
	}
	if err := new(Plan).Save(path); err != nil {
		t.Fatal(err)
	}
	if f, err := ReadFile(path); err != nil || len(f.lines) != 0 {
		t.Errorf("a saved plan without moves reads as %v, %v", f, err)
	}
}
