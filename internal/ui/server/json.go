package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

const maxBody = 1 << 20

// problem is a refusal as HTTP has it.
type problem struct {
	code    int
	Problem string         `json:"error"`
	Remedy  string         `json:"remedy"`
	Option  refusal.Option `json:"option,omitempty"`
	Advice  refusal.Advice `json:"advice,omitempty"`
}

func newProblem(code int, text, remedy string) *problem {
	return &problem{code: code, Problem: text, Remedy: remedy}
}

func (p *problem) Error() string { return p.Problem }

func problemOf(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	r := refusal.From(err)
	p := &problem{http.StatusInternalServerError, r.Problem, r.Remedy, r.Option, r.Advice}
	switch {
	case r.Status == refusal.Usage:
		p.code = http.StatusBadRequest
	case pg.Transient(err), errors.Is(err, context.Canceled):
		p.code = http.StatusServiceUnavailable
	case r.Status != refusal.Failed:
		p.code = http.StatusConflict
	}
	return p
}

func writeJSON(w http.ResponseWriter, code int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value) // the client has gone
}

func writeProblem(w http.ResponseWriter, err error) {
	p := problemOf(err)
	writeJSON(w, p.code, p)
}

var errTooLarge = newProblem(http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is larger than %d MB", maxBody>>20), "send less; a plan of any size can be run by its id")

// readJSON refuses a field that it does not know: a misspelt "hold" must not cut over. No body is an empty object.
func readJSON[T any](w http.ResponseWriter, r *http.Request) (value T, err error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return value, errTooLarge
	}
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if err == nil && len(body) > 0 {
		in := json.NewDecoder(bytes.NewReader(body))
		in.DisallowUnknownFields()
		if err = in.Decode(&value); err == nil && in.InputOffset() < int64(len(body)) {
			err = errors.New("there is more after the object")
		}
	}
	if bad := badValue[T](body, err); bad != nil {
		return value, bad
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		err = fmt.Errorf("%q cannot be a JSON %s", wrong.Field[strings.LastIndex(wrong.Field, ".")+1:], wrong.Value)
	}
	if err != nil {
		return value, refusal.New(refusal.Usage, "cannot read the body: %s", strings.TrimPrefix(err.Error(), "json: ")).
			Then(`send one JSON object as /api/openapi.yaml describes it; a bucket is a string, such as "42"`)
	}
	return value, nil
}

// badValue finds the field whose text is no time or size, which the decoder does not name.
func badValue[T any](body []byte, failure error) error {
	var fields map[string]json.RawMessage
	if failure == nil || json.Unmarshal(body, &fields) != nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		alone, _ := json.Marshal(map[string]json.RawMessage{name: fields[name]}) // it has just been read
		err := json.Unmarshal(alone, new(T))
		if _, wrongType := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !wrongType {
			return refusal.New(refusal.Usage, "%v", err).Then("correct %s", refusal.Part{Text: name, Option: refusal.Option(name)})
		}
	}
	return nil
}
