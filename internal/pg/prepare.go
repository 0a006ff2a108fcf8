package pg

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// Most statements run once, and pgx would spend a round trip on preparing each. So they go unprepared until one
// has come this often on a connection, as those of a poller do. At most maxCounted different statements are counted.
const prepareThreshold, maxCounted = 5, 256

// tracer is how pgx tells this package of connections and their statements.
type tracer struct {
	*lockWatcher
	connected func() // if set, it is called once connecting has succeeded or failed
}

func (tracer) TraceConnectStart(ctx context.Context, _ pgx.TraceConnectStartData) context.Context {
	return ctx
}

// TraceConnectEnd has values travel the same way whether or not their statement is prepared.
func (t tracer) TraceConnectEnd(_ context.Context, data pgx.TraceConnectEndData) {
	if t.connected != nil {
		t.connected()
	}
	if data.Err != nil {
		return
	}
	types := data.Conn.TypeMap()
	types.TryWrapEncodePlanFuncs = slices.Insert(types.TryWrapEncodePlanFuncs, 0, tryJSON)
	types.RegisterType(&pgtype.Type{Name: "timestamptz", OID: pgtype.TimestamptzOID, Codec: &pgtype.TimestamptzCodec{ScanLocation: time.Local}})
	data.Conn.PgConn().CustomData()["runs"] = map[string]int{}
}

// TraceQueryStart never prepares a statement that names its own mode, or one without parameters, which may be a whole script.
func (t tracer) TraceQueryStart(ctx context.Context, conn *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	t.begin(ctx, conn.PgConn())
	runs, _ := conn.PgConn().CustomData()["runs"].(map[string]int)
	if len(query.Args) == 0 || query.Args[0] == any(pgx.QueryExecModeExec) || len(runs) == maxCounted && runs[query.SQL] == 0 {
		return ctx
	}
	if runs[query.SQL]++; runs[query.SQL] >= prepareThreshold && conn.PgConn().TxStatus() == 'I' {
		_, _ = conn.Prepare(ctx, query.SQL, query.SQL) // if this fails, the statement itself says why
	}
	return ctx
}

// asJSON encodes a parameter. pgx does that by itself only once the server has described the statement.
type asJSON struct{}

// tryJSON takes maps, this program's own structs, and lists of either.
func tryJSON(value any) (pgtype.WrappedEncodePlanNextSetter, any, bool) {
	t := reflect.TypeOf(value)
	for t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return asJSON{}, "", t.Kind() == reflect.Map || t.Kind() == reflect.Struct && strings.Contains(t.PkgPath(), "/bucketshift/")
}

func (asJSON) SetNext(pgtype.EncodePlan) {}

func (asJSON) Encode(value any, buf []byte) ([]byte, error) {
	text, err := json.Marshal(value)
	return append(buf, text...), err
}
