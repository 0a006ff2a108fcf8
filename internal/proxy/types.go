package proxy

import (
	"slices"
	"strconv"
	"time"

	"github.com/bucketshift/bucketshift/internal/proxy/oids"
)

// An array is named after its element, since the name that PostgreSQL gives it depends on what else the schema had.
var (
	askTypes = sql(`
		SELECT t.oid, CASE WHEN e.oid IS NULL THEN format('%s.%I', t.typnamespace::regnamespace, t.typname)
		                   ELSE format('%s.%I[]', e.typnamespace::regnamespace, e.typname) END,
		       e.oid IS NOT NULL, t.typtype = 'c', t.typbasetype
		  FROM pg_type t LEFT JOIN pg_type e ON e.oid = t.typelem AND e.typarray = t.oid
		 WHERE t.oid >= 16384 AND t.typnamespace <> pg_my_temp_schema() AND NOT pg_is_other_temp_schema(t.typnamespace)
		 ORDER BY t.oid`)
	askNewestType = sql(`
		SELECT oid FROM pg_catalog.pg_type
		 WHERE typnamespace OPERATOR(pg_catalog.<>) pg_catalog.pg_my_temp_schema() AND NOT pg_catalog.pg_is_other_temp_schema(typnamespace)
		 ORDER BY oid DESC LIMIT 1`)
)

func number(value *string) uint32 {
	n, _ := strconv.ParseUint(text(value), 10, 32) // the server has printed an OID
	return uint32(n)
}

// loadTypes reads a shard's types, unless another session has done so since the stale map, which may be nil.
func (s *session) loadTypes(shard *shard, stale *oids.Map) error {
	if shard.types.Load() != stale {
		return nil
	}
	shard.typesLock.Lock()
	defer shard.typesLock.Unlock()
	if shard.types.Load() != stale || stale != nil && shard.typesLoad.exhausted() {
		return nil
	}
	defer shard.typesLoad.spend(time.Now())
	rows, err := s.readCatalog(shard, askTypes)
	if err != nil {
		s.proxy.log.Warn().Err(err).Str("shard", shard.name).Msg("cannot read the types")
		return err
	}
	types := make([]oids.Type, len(rows))
	for i, row := range rows {
		types[i] = oids.Type{OID: number(row[0]), Name: text(row[1]), Array: text(row[2]) == "t", Composite: text(row[3]) == "t", Base: number(row[4])}
	}
	// A new type gets the first shard's OID if that answers, so that all proxies give clients the same one.
	if first := s.proxy.layout.Load().shards[0]; first != shard && !first.seemsDown() && !s.proxy.types.Knows(types) {
		if err := s.loadTypes(first, first.types.Load()); err != nil {
			s.proxy.log.Debug().Err(err).Msg("cannot read the first shard's types")
		}
	}
	shard.types.Store(s.proxy.types.Map(types, stale))
	return nil
}

// checkTypes reads the shard's types again before steps that may need new ones.
func (s *session) checkTypes(steps []step) error {
	b := s.current
	if err := s.loadTypes(b.shard, nil); err != nil {
		return err
	}
	types, stale, showsOIDs := b.shard.types.Load(), false, false
	for i := range steps {
		st := &steps[i]
		stale = stale || st.statement != nil && b.prepared[st.statement.name] != st.statement && slices.ContainsFunc(st.statement.types, types.Lacks)
		showsOIDs = showsOIDs || st.portal != nil && st.portal.statement.ShowsOIDs
	}
	if showsOIDs && !stale && !s.tx.failed {
		rows, err := b.query(askNewestType)
		if err != nil {
			return err
		}
		newest := number(rows[0][0])
		stale = !types.HasType(newest) && newest != s.absentType
		s.absentType = newest
	}
	if stale {
		return s.loadTypes(b.shard, types)
	}
	return nil
}

// describe translates a RowDescription or a ParameterDescription in place, and notes which columns can hold an OID.
func (x *exchange) describe(st *step, message []byte) error {
	shard := x.b.shard
	types := shard.types.Load()
	if unknown := types.Unknown(message); unknown != 0 && unknown != x.absentType {
		if err := x.loadTypes(shard, types); err != nil {
			return sessionLost("the types of shard %s cannot be read: %v", shard.name, err)
		}
		types, x.absentType = shard.types.Load(), unknown
	}
	if message[0] == 't' {
		types.Describe(nil, message)
		return nil
	}
	x.columns, x.described = types.Describe(x.columns[:0], message), true
	if st.kind == 'Q' {
		x.rows = oids.Rows{Map: types, Columns: x.columns, Catalog: st.portal.statement.ShowsOIDs}
		x.translate = x.rows.Needed()
		return nil
	}
	// The formats are not known before a Bind, so assume the one in which more types need a look.
	for i := range x.columns {
		x.columns[i].Binary = true
	}
	source := st.described()
	source.described, source.columns = true, nil
	if rows := (oids.Rows{Map: types, Columns: x.columns, Catalog: true}); rows.Needed() {
		for _, column := range x.columns {
			source.columns = append(source.columns, types.ToClient(column.Type))
		}
	}
	return nil
}

// beginResult decides whether the rows of the next reply are translated.
func (x *exchange) beginResult() {
	x.translate = false
	if x.at == len(x.replies) || !x.replies[x.at].client || x.replies[x.at].kind != 'E' {
		return
	}
	p, types := x.steps[x.replies[x.at].step].portal, x.b.shard.types.Load()
	x.columns = x.columns[:0]
	for i, oid := range p.source.columns {
		x.columns = append(x.columns, oids.Column{Type: types.ToShard(oid), Binary: p.results.Binary(i)})
	}
	x.rows = oids.Rows{Map: types, Columns: x.columns, Catalog: p.statement.ShowsOIDs}
	x.translate = x.rows.Needed()
}
