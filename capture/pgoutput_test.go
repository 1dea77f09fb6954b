package capture

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/stretchr/testify/require"
)

const testRelation = 16384

// wireRow is a row message after its type byte.
func wireRow(tuples ...[]byte) []byte {
	data := binary.BigEndian.AppendUint32(nil, testRelation)
	for _, tuple := range tuples {
		data = append(data, tuple...)
	}
	return data
}

func wireTuple(kind byte, values ...[]byte) []byte {
	data := binary.BigEndian.AppendUint16([]byte{kind}, uint16(len(values)))
	for _, value := range values {
		switch {
		case value == nil:
			data = append(data, 'n')
		case isUnchanged(value):
			data = append(data, 'u')
		default:
			data = append(binary.BigEndian.AppendUint32(append(data, 't'), uint32(len(value))), value...)
		}
	}
	return data
}

func TestARowMessageKeepsNullEmptyAndUnchangedApart(t *testing.T) {
	var m rowMessage
	require.NoError(t,
		m.parse(wireRow(wireTuple('O', []byte("old")), wireTuple('N', nil, []byte{}, unchanged, []byte{0}))))
	require.Equal(t, [][]byte{[]byte("old")}, m.old)
	require.Equal(t, [][]byte{nil, {}, {0}, {0}}, m.new)
	require.True(t, isUnchanged(m.new[2]))
	require.False(t, isUnchanged(m.new[3]))

	require.NoError(t, m.parse(wireRow(wireTuple('K', []byte("1"), nil))))
	require.Empty(t, m.old, "a key is not the complete old row")
	require.Empty(t, m.new)
}

// What the parser accepts must survive another encoding, and agree with pglogrepl's reading of that.
func FuzzRowMessage(f *testing.F) {
	f.Add(wireRow(wireTuple('N', []byte("1"), nil, []byte{})))
	f.Add(wireRow(wireTuple('O', []byte("1"), []byte("large")), wireTuple('N', []byte("2"), unchanged)))
	f.Add(wireRow(wireTuple('K', []byte("1"), nil)))
	f.Add(wireRow([]byte("N\x00\x01t\xff\xff\xff\xff")))
	f.Add(wireRow([]byte("N\xff\xff")))
	f.Fuzz(func(t *testing.T, data []byte) {
		var m, again rowMessage
		if err := m.parse(data); err != nil {
			require.ErrorIs(t, err, errProtocol)
			return
		}
		encoded := wireRow(wireTuple('O', m.old...), wireTuple('N', m.new...))
		require.NoError(t, again.parse(encoded))
		require.Equal(t, encoded, wireRow(wireTuple('O', again.old...), wireTuple('N', again.new...)))
		var reference pglogrepl.UpdateMessage
		require.NoError(t, reference.Decode(encoded))
		require.Len(t, reference.NewTuple.Columns, len(m.new))
		for i, column := range reference.NewTuple.Columns {
			require.Equal(t, column.DataType == 'n', m.new[i] == nil)
			require.Equal(t, column.DataType == 'u', isUnchanged(m.new[i]))
			if column.DataType == 't' {
				require.Equal(t, string(column.Data), string(m.new[i]))
			}
		}
	})
}

// BenchmarkRowMessage compares rowMessage with pglogrepl on the same messages, for rows of 12 columns.
func BenchmarkRowMessage(b *testing.B) {
	row := bytes.Split([]byte("4711|100234567|buyer@example.com|paid|129.90|EUR|3|t|"+
		`2027-01-02 10:00:00.12+00|2027-01-02 10:05:31.4+00|{"gift": true, "channel": "web"}|Leave it at the door`),
		[]byte("|"))
	for name, message := range map[string][]byte{
		"insert": append([]byte{'I'}, wireRow(wireTuple('N', row...))...),
		"update": append([]byte{'U'}, wireRow(wireTuple('O', row...), wireTuple('N', row...))...),
	} {
		b.Run(name+"/rowMessage", func(b *testing.B) {
			b.ReportAllocs()
			var m rowMessage
			for b.Loop() {
				if err := m.parse(message[1:]); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run(name+"/pglogrepl", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := pglogrepl.Parse(message); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
