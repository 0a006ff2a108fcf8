package pg

import (
	"strings"

	"github.com/bucketshift/bucketshift/internal/seq"
)

// Ident quotes a name.
func Ident(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// Literal quotes a value, for the statements that take no parameters.
func Literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// Idents quotes names, and puts commas between them.
func Idents(names []string) string { return strings.Join(seq.Map(names, Ident), ", ") }

// Literals quotes values, and puts commas between them.
func Literals(texts []string) string { return strings.Join(seq.Map(texts, Literal), ", ") }

var inArray = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// TextArray is the text of a text[].
func TextArray(texts []string) string {
	return "{" + List(texts, ",", func(_ int, text string) string { return `"` + inArray.Replace(text) + `"` }) + "}"
}

// List renders each item and joins the results.
func List[T any](items []T, separator string, render func(i int, item T) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = render(i, item)
	}
	return strings.Join(parts, separator)
}
