package schema_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema"
)

// BenchmarkCodec encodes and decodes one update, by the package's codec and by encoding/json.
// The library is given the easier job: typed structs, and no conversion of times.
func BenchmarkCodec(b *testing.B) {
	column := func(name, typ string) schema.Column { return schema.Column{Name: name, Type: schema.Type{Name: typ}} }
	table, err := schema.NewTable("orders", []schema.Column{
		column("merchant_id", "int8"), column("order_id", "int8"), column("email", "text"),
		column("total", "numeric"), column("created_at", "timestamptz"), column("note", "text"),
	}, []string{"order_id"}, "merchant_id")
	require.NoError(b, err)
	tuple := schema.Tuple{
		[]byte("4920"), []byte("1000001"), []byte("ann@example.com"), []byte("129.90"),
		[]byte("2027-01-02 08:38:10.699+00"), []byte(strings.Repeat("leave it at the door ", 4)),
	}
	var origin schema.Origin
	origin.Set("s1", 771, 1<<30, time.Now())
	value := table.AppendChange(nil, schema.Update, tuple, tuple, origin)

	type order struct {
		Merchant  json.Number `json:"merchant_id"`
		Order     json.Number `json:"order_id"`
		Email     string      `json:"email"`
		Total     string      `json:"total"`
		CreatedAt string      `json:"created_at"`
		Note      string      `json:"note"`
	}
	var change struct {
		Before order  `json:"before"`
		After  order  `json:"after"`
		Op     string `json:"op"`
	}
	require.NoError(b, json.Unmarshal(value, &change))

	buffer, space := make([]byte, 0, len(value)), make(schema.Row, 2*len(tuple))
	for _, contender := range []struct {
		name string
		run  func()
	}{
		{"encode/own", func() { buffer = table.AppendChange(buffer[:0], schema.Update, tuple, tuple, origin) }},
		{"encode/library", func() { _, err = json.Marshal(&change) }},
		{"decode/own", func() { _, _, _, err = table.DecodeChange(value, space) }},
		{"decode/library", func() { err = json.Unmarshal(value, &change) }},
	} {
		b.Run(contender.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				contender.run()
			}
			require.NoError(b, err)
		})
	}
}
