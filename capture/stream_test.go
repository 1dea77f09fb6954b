package capture

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

func TestAChangeGoesFromPgoutputToABatchWithoutAllocating(t *testing.T) {
	t.Run("with no placement", func(t *testing.T) { requireNoAllocations(t, nil) })
	for _, owner := range []string{"s1", "s2"} {
		t.Run("placed on "+owner, func(t *testing.T) {
			requireNoAllocations(t, &placement.Spec{Ring: &placement.RingSpec{Shards: []string{owner}}})
		})
	}
}

func requireNoAllocations(t *testing.T, spec *placement.Spec) {
	var columns []schema.Column
	for _, c := range [][2]string{
		{"tenant", "int8"}, {"id", "int8"}, {"note", "text"}, {"total", "numeric"}, {"at", "timestamptz"},
	} {
		columns = append(columns, schema.Column{Name: c[0], Type: schema.Type{Name: c[1], Modifier: -1}})
	}
	table, err := schema.NewTable("orders", columns, []string{"id"}, "tenant")
	require.NoError(t, err)
	cfg := &config.Config{Shards: map[string]config.Shard{"s1": {}, "s2": {}}, Placement: spec}
	reader := &Reader{Config: cfg, Shard: &source.Shard{Name: "s1"}}
	s := newStream(&session{
		Reader: reader, history: broker.History{Era: 1}, historian: &historian{},
		producer: newProducer(reader, nil, 4, nil),
	})
	s.notes = conflict.NewNotes(cfg, reader.Shard, control.NewWatcher(nil, cfg))
	s.relations[testRelation] = &relation{
		shape: &source.Shape{Name: table.Name}, table: table, headers: headersOf(table, 0),
		places: []int{0, 1, 2, 3, 4}, width: 5,
	}

	row := func(kind byte, id string, note []byte) []byte {
		return wireTuple(kind, []byte("7"), []byte(id), note, []byte("12.50"), []byte("2027-01-02 10:00:00.12+00"))
	}
	note := []byte("a \"quoted\"\nnote")
	transaction := [][]byte{
		append(binary.BigEndian.AppendUint64([]byte{'B'}, 4096), make([]byte, 12)...),
		append([]byte{'I'}, wireRow(row('N', "1", note))...),
		append([]byte{'U'}, wireRow(row('O', "1", note), row('N', "1", unchanged))...),
		append([]byte{'U'}, wireRow(row('O', "1", note), row('N', "2", nil))...),
		append([]byte{'D'}, wireRow(row('O', "2", nil))...),
		append([]byte{'C'}, make([]byte, 25)...),
	}
	ctx := t.Context()
	// The average is rounded down, which leaves out the few times that a buffer grows.
	allocations := testing.AllocsPerRun(200, func() {
		for _, message := range transaction {
			if err := s.handle(ctx, message); err != nil {
				t.Fatal(err)
			}
		}
	})
	require.Zero(t, allocations)
	require.Greater(t, s.producer.size, 200*5*len(note))
}
