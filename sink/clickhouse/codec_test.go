package clickhouse

import (
	"strconv"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go/proto"
	chcolumn "github.com/ClickHouse/clickhouse-go/v2/lib/column"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema"
)

func asString(text []byte) (any, error) { return string(text), nil }
func asInt(text []byte) (any, error)    { return strconv.ParseInt(string(text), 10, 64) }

func asTime(pattern string) func([]byte) (any, error) {
	return func(text []byte) (any, error) { return time.Parse(pattern, string(text)) }
}

// BenchmarkColumn encodes a thousand values of a record: with a vector, and with the driver's column, which wraps
// ch-go's, after parsing with the standard library. Both must give the same bytes. It needs no server.
func BenchmarkColumn(b *testing.B) {
	const rows = 1000
	for _, c := range []struct {
		source schema.Type
		text   string
		parse  func([]byte) (any, error)
	}{
		{typeOf("int8"), "1234567", asInt},
		{typeOf("text"), "customer1234@example.com", asString},
		{numeric(12, 2), "120.50", asString},
		{typeOf("uuid"), "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", asString},
		{typeOf("date"), "2027-01-02", asTime(time.DateOnly)},
		{typeOf("timestamp"), "2027-01-02 10:00:00.123456", asTime("2006-01-02T15:04:05")},
		{typeOf("timestamptz"), "2027-01-02 10:00:00.123456+00", asTime(time.RFC3339)},
	} {
		typ, value := defaultType(c.source), c.source.AppendJSON(nil, []byte(c.text))
		var own, library proto.Buffer
		b.Run(c.source.Name+"/own", func(b *testing.B) {
			v := newVector(typ)
			for b.Loop() {
				v.reset()
				for range rows {
					v.add(&c.source, value)
				}
				own.Reset()
				v.Encode(&own)
			}
		})
		b.Run(c.source.Name+"/library", func(b *testing.B) {
			v, err := chcolumn.Type(typ.String()).Column("c", &chcolumn.ServerContext{Timezone: time.UTC})
			require.NoError(b, err)
			for b.Loop() {
				v.Reset()
				for range rows {
					parsed, err := c.parse(unquoted(value))
					if err != nil || v.AppendRow(parsed) != nil {
						b.Fatal("the driver refuses the value")
					}
				}
				library.Reset()
				v.Encode(&library)
			}
		})
		if len(own.Buf) > 0 && len(library.Buf) > 0 {
			require.Equal(b, library.Buf, own.Buf, c.source.Name)
		}
	}
}

// BenchmarkParseInteger compares the parser alone with the standard library's.
func BenchmarkParseInteger(b *testing.B) {
	text := []byte("1234567")
	b.Run("own", func(b *testing.B) {
		for b.Loop() {
			parseSmall(text, 0)
		}
	})
	b.Run("library", func(b *testing.B) {
		for b.Loop() {
			_, _ = strconv.ParseInt(string(text), 10, 64)
		}
	})
}
