package oids

import (
	"bytes"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/bucketshift/bucketshift/internal/proxy/wire"
)

func twoShards() (first, second *Map) {
	var r Registry
	first = r.Map([]Type{{OID: 20000, Name: "a"}, {OID: 20001, Name: "a[]", Array: true}, {OID: 20002, Name: "only on the first"}}, nil)
	return first, r.Map([]Type{{OID: 20001, Name: "a"}, {OID: 20002, Name: "only on the second", Composite: true}, {OID: 20005, Name: "a[]", Array: true}}, nil)
}

func TestNoTwoObjectsOfAShardShareAnOID(t *testing.T) {
	first, second := twoShards()
	if first.ToClient(20000) != 20000 || second.ToClient(20001) != 20000 || !second.Lacks(20002) {
		t.Error("a type does not have its OID of the first shard")
	}
	for _, m := range []*Map{first, second} {
		for oid := uint32(19998); oid < 20008; oid++ {
			if back := m.ToShard(m.ToClient(oid)); back != oid {
				t.Errorf("%d comes back as %d", oid, back)
			}
		}
	}
	renamed := second.registry.Map([]Type{{OID: 20001, Name: "old"}, {OID: 20009, Name: "a"}}, second)
	if renamed.ToClient(20001) != 20000 || renamed.ToClient(20009) != 20009 {
		t.Errorf("a renamed type has %d, and the new one of its name %d", renamed.ToClient(20001), renamed.ToClient(20009))
	}
}

// FuzzMessages holds that no content makes a translation fail, or change the size of a binary value.
func FuzzMessages(f *testing.F) {
	array := []byte("\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x4e\x21\x00\x00\x00\x01\x00\x00\x00\x01\x00\x00\x00\x01x")
	f.Add(array)
	f.Add([]byte("{20001,3}"))
	_, m := twoShards()
	f.Fuzz(func(t *testing.T, value []byte) {
		var in, out wire.Writer
		in.Send(&pgproto3.DataRow{Values: [][]byte{value, value, value, nil}})
		rows := Rows{Map: m, Catalog: true, Columns: []Column{{20005, true}, {20002, true}, {pgtype.OIDArrayOID, false}, {pgtype.OIDOID, false}}}
		rows.Write(&out, in.Bytes)
		var row pgproto3.DataRow
		if err := row.Decode(out.Bytes[wire.HeaderSize:]); err != nil || len(row.Values[0]) != len(value) || row.Values[3] != nil {
			t.Fatalf("got %q, %v", row.Values, err)
		}
		if bytes.Equal(value, array) && row.Values[0][11] != 0x20 {
			t.Fatalf("the element's type is not translated: %q", row.Values[0])
		}

		in, out = wire.Writer{}, wire.Writer{}
		in.Send(&pgproto3.Bind{ParameterFormatCodes: []int16{0, 1}, Parameters: [][]byte{value, value}})
		bind, _ := wire.ReadBind(in.Bytes)
		m.WriteBind(&out, in.Bytes, &bind)
		if bind, err := wire.ReadBind(out.Bytes); err != nil || len(bind.Value(1)) != len(value) {
			t.Fatalf("got %q, %v", out.Bytes, err)
		}

		for _, header := range []string{"T....", "t...."} {
			description := append([]byte(header), value...)
			m.Unknown(description)
			m.Describe(nil, description)
		}
	})
}
