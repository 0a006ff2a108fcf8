package server

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/bucketshift/bucketshift/internal/testkit/refdoc"
)

func TestReferenceOfMetrics(t *testing.T) {
	refdoc.Check(t, "metrics.md", "metrics of serve", refdoc.Metrics(t, metricPrefix, declared))
	var ofMoves []*prometheus.Desc
	for _, f := range figures {
		ofMoves = append(ofMoves, prometheus.NewDesc(metricPrefix+"move_"+f.name, f.help, nil, nil))
	}
	refdoc.Check(t, "metrics.md", "metrics of moves", refdoc.Metrics(t, metricPrefix+"move_", ofMoves))
}

// meaning is a field's description, with the values that it can have.
func meaning(field *openapi3.Schema) string {
	var values []string
	for _, value := range field.Enum {
		if value != "" { // the description explains that one
			values = append(values, fmt.Sprint(value))
		}
	}
	return strings.TrimSpace(refdoc.Prose(field.Description) + " " + refdoc.Code(values...))
}

func TestReferenceOfAPI(t *testing.T) {
	spec, err := openapi3.NewLoader().LoadFromData(openAPI)
	if err != nil {
		t.Fatal(err)
	}
	rows := [][]string{{"request", "does", "takes"}}
	for _, r := range new(server).routes() {
		path := strings.TrimSuffix(r.path, "{$}")
		item := spec.Paths.Value(path)
		if item == nil || item.GetOperation(r.method) == nil || item.GetOperation(r.method).Summary == "" {
			t.Fatalf("openapi.yaml has no summary of %s %s", r.method, path)
		}
		operation := item.GetOperation(r.method)
		var required, optional []string
		add := func(name string, needed bool) {
			if needed {
				required = append(required, "**`"+name+"`**")
			} else {
				optional = append(optional, refdoc.Code(name))
			}
		}
		for _, p := range operation.Parameters {
			add(p.Value.Name, p.Value.Required)
		}
		if operation.RequestBody != nil {
			body := operation.RequestBody.Value.Content["application/json"].Schema.Value
			for _, name := range slices.Sorted(maps.Keys(body.Properties)) {
				add(name, slices.Contains(body.Required, name))
			}
		}
		rows = append(rows, []string{refdoc.Code(r.method + " " + path), refdoc.Prose(operation.Summary), strings.Join(slices.Concat(required, optional), ", ")})
	}
	refdoc.Check(t, "api.md", "requests", refdoc.Prose(spec.Info.Description)+"\n\n"+refdoc.Table(rows))
	refdoc.Check(t, "api.md", "errors", refdoc.Prose(*spec.Components.Responses["Problem"].Value.Description))

	var page strings.Builder
	for _, name := range []string{"Route", "Move"} {
		fields, plain := spec.Components.Schemas[name].Value.Properties, []string{}
		rows := [][]string{{"field", "meaning"}}
		for _, field := range slices.Sorted(maps.Keys(fields)) {
			if text := meaning(fields[field].Value); text != "" {
				rows = append(rows, []string{refdoc.Code(field), text})
			} else {
				plain = append(plain, field)
			}
		}
		fmt.Fprintf(&page, "### %s\n\nIts fields are %s, and:\n\n%s\n", name, refdoc.Code(plain...), refdoc.Table(rows))
	}
	refdoc.Check(t, "api.md", "fields", page.String())
}
