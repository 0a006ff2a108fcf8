// Package refdoc keeps the generated parts of docs/reference current. Each package that owns some of the facts has a
// test named TestReference, which passes its text to Check. make docs runs those tests with UPDATE_DOCS set.
package refdoc

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

// Check fails unless the named part of a page holds text. With UPDATE_DOCS set, it writes the text there instead.
func Check(t *testing.T, page, part, text string) {
	t.Helper()
	path := filepath.Join(root(t), "docs", "reference", page)
	written, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	begin, end := "<!-- make docs: "+part+" -->\n", "<!-- end -->\n"
	before, rest, _ := strings.Cut(string(written), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		t.Fatalf("%s lacks the line %q, or the %q after it", path, begin, end)
	}
	switch want := before + begin + "\n" + strings.TrimSpace(text) + "\n\n" + end + after; {
	case want == string(written):
	case os.Getenv("UPDATE_DOCS") == "":
		t.Errorf("the %s in docs/reference/%s are out of date; run: make docs", part, page)
	default:
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func root(t *testing.T) string {
	t.Helper()
	dir, err := os.Getwd()
	for err == nil && dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
		dir = filepath.Dir(dir)
	}
	t.Fatalf("found no go.mod above the test's directory: %v", err)
	return ""
}

// Table writes rows as Markdown. The first row is the header.
func Table(rows [][]string) string {
	var out strings.Builder
	for i, row := range rows {
		for _, cell := range row {
			out.WriteString(strings.TrimRight("| "+strings.ReplaceAll(cell, "|", `\|`), " ") + " ")
		}
		out.WriteString("|\n")
		if i == 0 {
			out.WriteString(strings.Repeat("|---", len(row)) + "|\n")
		}
	}
	return out.String()
}

// Code joins names with commas, each as code.
func Code(names ...string) string {
	if len(names) == 0 {
		return ""
	}
	return "`" + strings.Join(names, "`, `") + "`"
}

// codeWord matches what is code already, and then flags, variables, sections and names with an underscore.
var codeWord = regexp.MustCompile("`[^`]*`" + `|--[a-z][a-z-]*(=\w+)?|\$\w+|\[[a-z]+\]|\b\w+_\w+`)

// Prose turns a plain help text into one line of Markdown.
func Prose(text string) string {
	return codeWord.ReplaceAllStringFunc(strings.Join(strings.Fields(text), " "), func(word string) string {
		return Code(strings.Trim(word, "`"))
	})
}

// description matches a Desc's String, which is the only way to read one.
var description = regexp.MustCompile(`fqName: "(\w+)", help: ("(?:[^"\\]|\\.)*"),.* variableLabels: \{(.*)\}\}$`)

// Metrics makes a table of the metrics whose names have the prefix, which it leaves out.
func Metrics(t *testing.T, prefix string, all []*prometheus.Desc) string {
	t.Helper()
	var rows [][]string
	for _, desc := range all {
		parts := description.FindStringSubmatch(desc.String())
		if parts == nil {
			t.Fatalf("cannot read %s", desc)
		}
		name, wanted := strings.CutPrefix(parts[1], prefix)
		if !wanted {
			continue
		}
		var help string
		if _, err := fmt.Sscanf(parts[2], "%q", &help); err != nil || help == "" {
			t.Errorf("metric %s has no help text", parts[1])
		}
		if parts[3] != "" {
			name += "{" + parts[3] + "}"
		}
		rows = append(rows, []string{Code(name), Prose(help)})
	}
	if rows == nil {
		t.Fatalf("no metric begins with %s", prefix)
	}
	slices.SortFunc(rows, slices.Compare)
	return Table(slices.Insert(rows, 0, []string{Code(prefix + "…"), "meaning"}))
}
