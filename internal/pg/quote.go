package pg

import "strings"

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

// List renders each item and joins the results.
func List[T any](items []T, separator string, render func(i int, item T) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = render(i, item)
	}
	return strings.Join(parts, separator)
}
