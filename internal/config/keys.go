package config

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/bucketshift/bucketshift/internal/refusal"
)

// document knows the line of every key, and their order, which decoding forgets.
type document struct {
	path string
	text []byte
	keys []key
}

type key struct {
	path    []string
	line    int
	isValue bool
	kind    unstable.Kind // of its value
}

func scan(path string, text []byte) *document {
	doc := &document{path: path, text: text}
	var p unstable.Parser
	p.Reset(text)
	var add func(prefix []string, node *unstable.Node) []string
	add = func(prefix []string, node *unstable.Node) []string {
		k := key{path: slices.Clone(prefix), isValue: node.Kind == unstable.KeyValue}
		for parts := node.Key(); parts.Next(); {
			k.path = append(k.path, string(parts.Node().Data))
			k.line = 1 + bytes.Count(text[:parts.Node().Raw.Offset], []byte("\n"))
		}
		if k.isValue {
			k.kind = node.Value().Kind
		}
		doc.keys = append(doc.keys, k)
		if k.kind == unstable.InlineTable {
			for children := node.Value().Children(); children.Next(); {
				add(k.path, children.Node())
			}
		}
		return k.path
	}
	var section []string
	for p.NextExpression() { // a syntax error ends the scan; decoding reports it
		if node := p.Expression(); node.Kind == unstable.KeyValue {
			add(section, node)
		} else {
			section = add(nil, node)
		}
	}
	return doc
}

func (d *document) shardOrder() []string {
	var names []string
	for _, k := range d.keys {
		if len(k.path) == 2 && strings.EqualFold(k.path[0], "shards") {
			names = append(names, k.path[1])
		}
	}
	return names
}

// place is a line of the file, or the file itself.
type place string

func (p place) because(format string, args ...any) *refusal.Refusal {
	return refusal.New(refusal.Usage, "%s: %s", p, fmt.Sprintf(format, args...))
}

func (d *document) line(n int) place { return place(fmt.Sprintf("%s, line %d", d.path, n)) }

// lineOf is the first line that has a key, or 0.
func (d *document) lineOf(path ...string) int {
	for _, k := range d.keys {
		if len(k.path) >= len(path) && slices.EqualFunc(k.path[:len(path)], path, strings.EqualFold) {
			return k.line
		}
	}
	return 0
}

func (d *document) refuse(path ...string) place {
	if n := d.lineOf(path...); n > 0 {
		return d.line(n)
	}
	return place(d.path)
}

func fields(t reflect.Type) map[string]reflect.Type {
	out := map[string]reflect.Type{}
	for f := range t.Fields() {
		out[f.Tag.Get("toml")] = f.Type
	}
	return out
}

// sectionOf returns "auto" or "hooks" for a key that belongs in that section, and otherwise "".
func sectionOf(key string) string {
	switch {
	case fields(reflect.TypeFor[Auto]())[key] != nil:
		return "auto"
	case fields(reflect.TypeFor[writtenHooks]())[key] != nil && key != "timeout": // which could be meant for anything
		return "hooks"
	}
	return ""
}

func (p place) outside(key, section string) error {
	return p.because("%s stands outside [%s]", key, section).Then("move it under a line [%s], at the end of the file", section)
}

// lookUp follows a key through the tags of file, and returns the type after the parts that they know.
// Letter case does not matter, except in the user's own names; spelled is equal for two keys that mean the same.
func lookUp(path []string) (t reflect.Type, known int, spelled string) {
	t = reflect.TypeFor[file]()
	for _, part := range path {
		switch lower := strings.ToLower(part); {
		case t.Kind() == reflect.Map:
			t, spelled = t.Elem(), spelled+"\x00"+part
		case t.Kind() == reflect.Struct && fields(t)[lower] != nil:
			t, spelled = fields(t)[lower], spelled+"\x00"+lower
		default:
			return t, known, spelled
		}
		known++
	}
	return t, known, spelled
}

// decode reads the document into f. Strict mode finds the unknown keys.
func (d *document) decode(f *file) error {
	if err := d.checkKeys(); err != nil {
		return err
	}
	err := toml.NewDecoder(bytes.NewReader(d.text)).DisallowUnknownFields().Decode(f)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		return d.unknown(&unknown.Errors[0])
	}
	if err != nil {
		return d.explain(err)
	}
	return nil
}

// unknown guesses what was meant by a key that strict mode has refused.
func (d *document) unknown(cause *toml.DecodeError) error {
	row, _ := cause.Position()
	for _, k := range d.keys { // the error's own path leaves out the inline tables around the key
		t, known, _ := lookUp(k.path)
		if k.line != row || known == len(k.path) || t.Kind() != reflect.Struct {
			continue
		}
		at, part, within := d.line(row), k.path[known], ""
		if known > 0 {
			within = " in [" + strings.Join(k.path[:known], ".") + "]"
		}
		switch lower := strings.ToLower(part); {
		case t == reflect.TypeFor[writtenRule]() && (len(k.path) > 3 || !k.isValue):
			return at.because("the name of table %s.%s needs quotes", k.path[1], part).Then(`write [tables."%s.%s"]`, k.path[1], part)
		case sectionOf(lower) != "":
			return at.outside(part, sectionOf(lower))
		default:
			return at.because("unknown key %q%s", part, within).Then("did you mean %q?", nearest(lower, fields(t)))
		}
	}
	return d.explain(cause)
}

// checkKeys refuses what decoding would accept or explain badly: a key in the wrong section, which
// may pass for a shard's name; a key that is set twice in different letter case; a value of the wrong kind.
func (d *document) checkKeys() error {
	top := fields(reflect.TypeFor[file]())
	seen := map[string]int{}
	for _, k := range d.keys {
		t, known, spelled := lookUp(k.path)
		last := len(k.path) - 1
		parent, reached, _ := lookUp(k.path[:last])
		at, name, lower := d.line(k.line), k.path[last], strings.ToLower(k.path[last])
		switch {
		case known <= last && strings.HasSuffix(spelled, "\x00follows") && t.Kind() == reflect.Interface:
			continue // parseLink knows what is inside
		case k.isValue && last > 0 && reached == last && top[lower] != nil && (known == last || parent.Kind() == reflect.Map):
			return at.because("%s stands inside [%s]", name, k.path[0]).Then("move that line above the first [section]")
		case known <= last && t.Kind() != reflect.Struct:
			return at.because("%s takes a value, not a section", strings.Join(k.path[:known], ".")).
				Then(`write %s = "...", with quotes around a name that has a dot`, k.path[known-1])
		case known <= last || !k.isValue:
			continue
		case parent == reflect.TypeFor[map[string]string]() && k.kind != unstable.String && sectionOf(lower) != "":
			return at.outside(name, sectionOf(lower)) // with text, it may be a shard's name
		case seen[spelled] != 0:
			return at.because("%s is set on line %d already", name, seen[spelled]).Then("keep one of the two")
		}
		seen[spelled] = k.line
		if err := at.checkKind(name, t, k.kind); err != nil {
			return err
		}
	}
	return nil
}

// checkKind refuses a value that decoding would, whose message speaks of Go's types.
func (p place) checkKind(name string, t reflect.Type, given unstable.Kind) error {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	demand := func(what, remedy string, kinds ...unstable.Kind) error {
		if slices.Contains(kinds, given) {
			return nil
		}
		return p.because("%s takes %s", name, what).Then("%s", remedy)
	}
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[Bytes]():
		return demand("a size", `write it with its unit, as in "500MB"`, unstable.String, unstable.Integer, unstable.Float)
	case kind == reflect.String || t == reflect.TypeFor[Duration]():
		return demand("text", `put the value in quotes; a time needs its unit, as in "500ms"`, unstable.String)
	case kind == reflect.Bool:
		return demand("true or false", "write one of the two, without quotes", unstable.Bool)
	case kind == reflect.Int || kind == reflect.Int64:
		return demand("a whole number", "write it without quotes or a decimal point", unstable.Integer)
	case kind == reflect.Float64:
		return demand("a number", "write it without quotes", unstable.Integer, unstable.Float)
	case kind == reflect.Map || kind == reflect.Struct:
		return demand("a section", "write its name in brackets on a line of its own, with its keys below", unstable.InlineTable)
	}
	return nil
}

func nearest(word string, known map[string]reflect.Type) string {
	return slices.MinFunc(slices.Sorted(maps.Keys(known)), func(a, b string) int {
		return levenshtein.ComputeDistance(word, a) - levenshtein.ComputeDistance(word, b)
	})
}

// explain names the line but never shows it, since it may hold a password.
func (d *document) explain(err error) error {
	at, line := place(d.path), d.text
	if decode, ok := errors.AsType[*toml.DecodeError](err); ok {
		row, _ := decode.Position()
		if lines := bytes.Split(d.text, []byte("\n")); row >= 1 && row <= len(lines) {
			at, line = d.line(row), lines[row-1]
		}
	}
	switch {
	case !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0:
		return at.because("the text is not UTF-8").Then("save the file as UTF-8")
	case bytes.ContainsAny(line, "“”‘’„"):
		return at.because("there are curly quotes").Then(`type straight quotes: "`)
	case bytes.ContainsAny(line, "\u00a0\u200b\u3000\ufeff"):
		return at.because("there is a non-breaking or invisible space").Then("type the line again with plain spaces")
	}
	return at.because("%s", strings.TrimPrefix(err.Error(), "toml: ")).
		Then(`correct it; the file is TOML, with lines such as key = "text" and comments that begin with #`)
}
