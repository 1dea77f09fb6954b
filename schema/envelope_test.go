package schema

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// sample is a table with every kind of encoding, and a row of it.
func sample(t require.TestingT) (*Table, Tuple, Origin) {
	table := mustTable(t, []string{"id"}, "merchant",
		Column{Name: "id", Type: scalar("int8")}, Column{Name: "merchant", Type: scalar("text")},
		Column{Name: "paid", Type: scalar("bool")}, Column{
			Name: "total", Type: Type{Name: "numeric", Modifier: 655366},
		},
		Column{Name: "weight", Type: scalar("float8")}, Column{Name: "placed", Type: scalar("timestamptz")},
		Column{Name: "tags", Type: array("text")}, Column{Name: `Odd "name"`, Type: scalar("text")})
	var origin Origin
	origin.Set("a", 731, 0x1_016B3748, time.UnixMilli(1_700_000_000_123))
	return table, Tuple{
		[]byte("9007199254740993"), []byte("ż:\"\\\n\t"), []byte("t"), []byte("1.50"), []byte("NaN"),
		[]byte("2024-01-02 03:04:05.6+00"), []byte(`{a,"b c","d\"e",NULL}`), nil,
	}, origin
}

func TestEveryChangeComesBackFromValidJSON(t *testing.T) {
	_, _, origin := sample(t)
	rapid.Check(t, func(t *rapid.T) {
		table, op := drawTable(t), rapid.SampledFrom([]Op{Create, Update, Delete, Read}).Draw(t, "op")
		var before, after Tuple
		if op == Update || op == Delete {
			before = drawTuple(t, table)
		}
		if op != Delete {
			after = drawTuple(t, table)
		}
		value := table.AppendChange(nil, op, before, after, origin)
		var envelope struct{ Before, After map[string]any }
		require.NoError(t, json.Unmarshal(value, &envelope), "%s", value)
		require.Len(t, envelope.Before, len(before))
		require.Len(t, envelope.After, len(after))

		reader, err := ParseTable(table.JSON())
		require.NoError(t, err)
		require.Equal(t, table.Version(), reader.Version())
		gotOp, gotBefore, gotAfter, err := reader.DecodeChange(value, make(Row, 2*len(table.Columns)))
		require.NoError(t, err)
		require.Equal(t, op, gotOp)
		require.Equal(t, before, toTuple(reader, gotBefore))
		require.Equal(t, after, toTuple(reader, gotAfter))
		if after != nil {
			require.Equal(t, table.AppendTupleIdentity(nil, after), reader.AppendIdentity(nil, gotAfter))
		}
	})
}

func TestAChangeWhoseRowsDoNotFitIsMalformed(t *testing.T) {
	table, tuple, origin := sample(t)
	narrower := mustTable(t, []string{"id"}, "merchant", table.Columns[:2]...)
	for name, value := range map[string][]byte{
		"a create with an old row": table.AppendChange(nil, Create, tuple, tuple, origin),
		"an update without one":    table.AppendChange(nil, Update, nil, tuple, origin),
		"a delete with a new row":  table.AppendChange(nil, Delete, tuple, tuple, origin),
		"an unknown operation":     table.AppendChange(nil, 'x', nil, nil, origin),
		"another shape":            narrower.AppendChange(nil, Create, nil, tuple, origin),
		"cut short":                table.AppendChange(nil, Create, nil, tuple, origin)[:60],
	} {
		_, _, _, err := table.DecodeChange(value, make(Row, 2*len(tuple)))
		require.ErrorIs(t, err, ErrMalformed, name)
	}
}

func TestTheCodecAllocatesNothing(t *testing.T) {
	table, tuple, origin := sample(t)
	tuple[table.Index("tags")] = []byte(`{"an element that is too long for a buffer on the stack"}`)
	value, space := table.AppendChange(nil, Update, tuple, tuple, origin), make(Row, 2*len(tuple))
	position := Position{Era: 1, Commit: 1 << 40, Ordinal: 3}
	header := AppendPosition(nil, "a", position)
	for name, work := range map[string]func(){
		"AppendChange":   func() { value = table.AppendChange(value[:0], Update, tuple, tuple, origin) },
		"DecodeChange":   func() { _, _, _, _ = table.DecodeChange(value, space) },
		"AppendPosition": func() { header = AppendPosition(header[:0], "a", position) },
		"ParsePosition":  func() { _, _, _ = ParsePosition(header) },
	} {
		require.Zero(t, testing.AllocsPerRun(10, work), name)
	}
}

func FuzzDecodingSurvivesAnyRecord(f *testing.F) {
	table, tuple, origin := sample(f)
	f.Add(table.AppendChange(nil, Update, tuple, tuple, origin))
	f.Add(table.AppendChange(nil, Delete, tuple, nil, origin))
	f.Fuzz(func(t *testing.T, value []byte) {
		_, before, after, err := table.DecodeChange(value, make(Row, 2*len(tuple)))
		if err != nil {
			require.ErrorIs(t, err, ErrMalformed)
			return
		}
		require.NotEmpty(t, append(toTuple(table, before), toTuple(table, after)...))
	})
}
