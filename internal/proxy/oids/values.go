package oids

import (
	"bytes"
	"encoding/binary"
	"strconv"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/bucketshift/bucketshift/internal/proxy/wire"
)

// Column is one of a result.
type Column struct {
	Type   uint32 // as the shard has it
	Binary bool
}

// Rows translates the rows of one result.
type Rows struct {
	Map     *Map
	Columns []Column
	Catalog bool // values of type oid are translated too. In the application's tables they are only numbers
}

func isOID(t uint32) bool      { return t == pgtype.OIDOID || t == regtype }
func isOIDArray(t uint32) bool { return t == pgtype.OIDArrayOID || t == oidVector || t == regtypeArray }

// Needed reports whether any column can hold an OID.
func (r *Rows) Needed() bool {
	for _, c := range r.Columns {
		array, composite := r.Map.shape(c.Type)
		if c.Binary && (array || composite) || r.Catalog && (isOID(c.Type) || isOIDArray(c.Type)) {
			return true
		}
	}
	return false
}

// Write appends a DataRow with the clients' OIDs. It may change the message.
func (r *Rows) Write(to *wire.Writer, message []byte) {
	f, start := wire.Body(message), to.Begin('D')
	count := f.Uint16()
	to.Bytes = binary.BigEndian.AppendUint16(to.Bytes, uint16(count))
	for i := range count {
		var c Column
		if i < len(r.Columns) {
			c = r.Columns[i]
		}
		value := f.Value()
		if c.Binary {
			r.binary(c.Type, value)
		}
		if !c.Binary && r.Catalog && (c.Type == pgtype.OIDOID || c.Type == pgtype.OIDArrayOID || c.Type == oidVector) {
			to.Bytes = appendValue(to.Bytes, value, r.Map.ToClient)
		} else {
			to.Bytes = appendValue(to.Bytes, value, nil)
		}
	}
	to.End(start)
}

// appendValue appends a value with its length, and translates the numbers in its text if there is a function for that.
func appendValue(to, value []byte, translate func(uint32) uint32) []byte {
	if to = append(to, 0xff, 0xff, 0xff, 0xff); value == nil {
		return to
	}
	start := len(to)
	if translate == nil {
		to = append(to, value...)
	} else {
		to = appendNumbers(to, value, translate)
	}
	binary.BigEndian.PutUint32(to[start-4:], uint32(len(to)-start))
	return to
}

func appendNumbers(to, text []byte, translate func(uint32) uint32) []byte {
	for len(text) > 0 {
		n := 0
		for n < len(text) && (text[n] >= '0' && text[n] <= '9' || text[n] == '.') {
			n++
		}
		n = max(n, 1)
		if oid, err := parseOID(text[:n]); err == nil && translate(oid) != oid {
			to = strconv.AppendUint(to, uint64(translate(oid)), 10)
		} else {
			to = append(to, text[:n]...)
		}
		text = text[n:]
	}
	return to
}

func parseOID(digits []byte) (uint32, error) {
	if len(digits) < len("16384") {
		return 0, strconv.ErrRange
	}
	oid, err := strconv.ParseUint(string(digits), 10, 32)
	return uint32(oid), err
}

func replace(field []byte, translate func(uint32) uint32) (old uint32) {
	if len(field) == 4 {
		old = binary.BigEndian.Uint32(field)
		binary.BigEndian.PutUint32(field, translate(old))
	}
	return old
}

// binary translates a value in place. An array names the type of its elements, and a record that of each field.
func (r *Rows) binary(t uint32, value []byte) {
	f := wire.Fields{Rest: value}
	switch array, composite := r.Map.shape(t); {
	case r.Catalog && isOID(t):
		replace(value, r.Map.ToClient)
	case array || r.Catalog && isOIDArray(t):
		dimensions := f.Uint32()
		f.Uint32()
		element := replace(f.Bytes(4), r.Map.ToClient)
		for f.Bytes(8 * int(dimensions)); len(f.Rest) > 0; {
			r.binary(element, f.Value())
		}
	case composite:
		for f.Uint32(); len(f.Rest) > 0; {
			field := replace(f.Bytes(4), r.Map.ToClient)
			r.binary(field, f.Value())
		}
	}
}

// Describe translates a RowDescription or a ParameterDescription in place, and appends its columns as they were.
func (m *Map) Describe(to []Column, message []byte) []Column {
	eachColumn(message, func(table, typ []byte, binary bool) {
		replace(table, m.ToClient)
		to = append(to, Column{replace(typ, m.ToClient), binary})
	})
	return to
}

// eachColumn takes either kind of description. A parameter has only a type.
func eachColumn(message []byte, use func(table, typ []byte, binary bool)) {
	f := wire.Body(message)
	for f.Uint16(); len(f.Rest) > 0; {
		if message[0] == 't' {
			use(nil, f.Bytes(4), false)
			continue
		}
		f.String()
		if column := f.Bytes(18); column != nil {
			use(column[:4], column[6:10], column[17] == 1)
		}
	}
}

// Unknown returns a type of a RowDescription or ParameterDescription that the map lacks, or 0.
func (m *Map) Unknown(message []byte) (unknown uint32) {
	eachColumn(message, func(_, typ []byte, _ bool) {
		if len(typ) == 4 && !m.HasType(binary.BigEndian.Uint32(typ)) {
			unknown = binary.BigEndian.Uint32(typ)
		}
	})
	return unknown
}

// NumbersToShard appends a text in which each number is translated.
func (m *Map) NumbersToShard(to, text []byte) []byte { return appendNumbers(to, text, m.ToShard) }

// WriteBind appends the Bind of a query of the catalog, with the shard's OIDs for its parameters.
// No other Bind needs this: a server overlooks the OIDs of the application's types inside binary arrays and records.
func (m *Map) WriteBind(to *wire.Writer, message []byte, b *wire.Bind) {
	start, tail := to.Begin('B'), len(message)-2-len(b.Results)
	to.Add(message[wire.HeaderSize : tail-len(b.Values)])
	f := wire.Fields{Rest: b.Values}
	for i := range b.Count {
		value := f.Value()
		if !b.Formats.Binary(i) && onlyNumbers(value) {
			to.Bytes = appendValue(to.Bytes, value, m.ToShard)
			continue
		}
		if to.Bytes = appendValue(to.Bytes, value, nil); b.Formats.Binary(i) {
			m.binaryToShard(to.Bytes[len(to.Bytes)-len(value):])
		}
	}
	to.Add(message[tail:])
	to.End(start)
}

func onlyNumbers(text []byte) bool { return len(bytes.TrimLeft(text, `0123456789{},"`)) == 0 }

// binaryToShard goes by the value's form, since drivers bind an OID as an oid, an integer or a bigint.
func (m *Map) binaryToShard(value []byte) {
	f := wire.Fields{Rest: value}
	switch first := f.Uint32(); {
	case len(value) == 4, len(value) == 8 && first == 0:
		replace(value[len(value)-4:], m.ToShard)
	case first == 1 && f.Uint32() <= 1:
		if element := f.Uint32(); isOID(element) || element == pgtype.Int4OID || element == pgtype.Int8OID {
			for f.Bytes(8); len(f.Rest) > 0; {
				if item := f.Value(); len(item) <= 8 {
					m.binaryToShard(item)
				}
			}
		}
	}
}
