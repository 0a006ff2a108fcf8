package config

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/bucketshift/bucketshift/internal/testkit/refdoc"
)

// fieldComments has the comment above each field of this package's structs, by "type.Field".
func fieldComments(t *testing.T) map[string]string {
	t.Helper()
	paths, err := filepath.Glob("*.go")
	if err != nil {
		t.Fatal(err)
	}
	comments := map[string]string{}
	for _, path := range paths {
		source, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(source) {
			if spec, ok := node.(*ast.TypeSpec); ok {
				if record, ok := spec.Type.(*ast.StructType); ok {
					for _, field := range record.Fields.List {
						for _, name := range field.Names {
							comments[spec.Name.Name+"."+name.Name] = refdoc.Prose(field.Doc.Text())
						}
					}
				}
			}
		}
	}
	return comments
}

var typeNames = map[reflect.Type]string{
	reflect.TypeFor[string](): "text", reflect.TypeFor[bool](): "boolean", reflect.TypeFor[int](): "integer", reflect.TypeFor[int64](): "integer",
	reflect.TypeFor[*float64](): "number", reflect.TypeFor[Duration](): "time", reflect.TypeFor[Bytes](): "size",
}

// written spells a default as the file would, and is empty where there is none.
func written(value reflect.Value) string {
	if value.IsZero() && value.Kind() != reflect.Bool {
		return ""
	}
	switch v := value.Interface().(type) {
	case Duration:
		return fmt.Sprintf("`%q`", strings.Replace(time.Duration(v).String(), "m0s", "m", 1))
	case Bytes:
		return fmt.Sprintf("`%q`", strings.ReplaceAll(v.String(), " ", ""))
	default:
		return fmt.Sprintf("`%#v`", v)
	}
}

// describe writes a table of the keys of a struct, and then each of its sections.
func describe(t *testing.T, comments map[string]string, record reflect.Value) string {
	t.Helper()
	rows, sections := [][]string{{"key", "type", "default", "meaning"}}, ""
	for field, value := range record.Fields() {
		key, meaning := field.Tag.Get("toml"), comments[record.Type().Name()+"."+field.Name]
		if meaning == "" {
			t.Errorf("key %s needs a comment above %s.%s, which says what it means", key, record.Type().Name(), field.Name)
		}
		switch kind := field.Type.Kind(); {
		case kind == reflect.Struct:
			sections += fmt.Sprintf("\n## [%s]\n\n%s\n\n%s", key, meaning, describe(t, comments, value))
		case kind == reflect.Map && field.Type.Elem().Kind() == reflect.Struct:
			sections += fmt.Sprintf("\n## [%s.NAME]\n\n%s\n\n%s", key, meaning, describe(t, comments, reflect.Zero(field.Type.Elem())))
		case kind == reflect.Map:
			sections += fmt.Sprintf("\n## [%s]\n\n%s\n", key, meaning)
		default:
			takes := cmp.Or(field.Tag.Get("takes"), typeNames[field.Type])
			if takes == "" {
				t.Errorf("key %s needs the tag takes, which names its type", key)
			}
			rows = append(rows, []string{refdoc.Code(key), takes, written(value), meaning})
		}
	}
	return refdoc.Table(rows) + sections
}

func TestReference(t *testing.T) {
	refdoc.Check(t, "configuration.md", "keys", describe(t, fieldComments(t), reflect.ValueOf(defaults)))
}
