package rebalance

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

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
