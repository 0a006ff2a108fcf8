package decoder

import (
	"encoding/binary"
	"testing"

	"github.com/jackc/pglogrepl"
	"pgregory.net/rapid"
)

func drawTuple(t *rapid.T, message []byte, tag byte) []byte {
	count := rapid.IntRange(0, 5).Draw(t, "columns")
	message = binary.BigEndian.AppendUint16(append(message, tag), uint16(count))
	for range count {
		kind := rapid.SampledFrom([]byte("ntu")).Draw(t, "kind")
		if message = append(message, kind); kind == 't' {
			text := rapid.String().Draw(t, "text")
			message = append(binary.BigEndian.AppendUint32(message, uint32(len(text))), text...)
		}
	}
	return message
}

func sameTuple(ours tuple, theirs *pglogrepl.TupleData) bool {
	if ours == nil || theirs == nil {
		return ours == nil && theirs == nil
	}
	for i, c := range theirs.Columns {
		if i >= len(ours) || ours[i].kind != c.DataType || string(ours[i].data) != string(c.Data) {
			return false
		}
	}
	return len(ours) == len(theirs.Columns)
}

func TestRowMessagesAreReadAsTheLibraryReadsThem(t *testing.T) {
	var m rowMessage // one for all, as in the stream
	rapid.Check(t, func(t *rapid.T) {
		shape := rapid.SampledFrom([]string{"IN", "UN", "UKN", "UON", "DK", "DO"}).Draw(t, "shape")
		oid := rapid.Uint32().Draw(t, "oid")
		message := binary.BigEndian.AppendUint32([]byte{shape[0]}, oid)
		for _, tag := range []byte(shape[1:]) {
			message = drawTuple(t, message, tag)
		}
		parsed, err := pglogrepl.Parse(message)
		if err != nil {
			t.Skip("the library wants a few bytes more than an empty tuple has")
		}
		var before, after *pglogrepl.TupleData
		switch p := parsed.(type) {
		case *pglogrepl.InsertMessage:
			after = p.Tuple
		case *pglogrepl.UpdateMessage:
			before, after = p.OldTuple, p.NewTuple
		case *pglogrepl.DeleteMessage:
			before = p.OldTuple
		}
		if err := m.parse(message); err != nil || m.oid != oid || m.existed != (shape != "IN") || !sameTuple(m.before, before) || !sameTuple(m.after, after) {
			t.Fatalf("%q was read as %+v, %v", message, m, err)
		}
		for end := range message {
			if m.parse(message[:end]) == nil {
				t.Fatalf("%q was accepted without its end", message[:end])
			}
		}
	})
}
