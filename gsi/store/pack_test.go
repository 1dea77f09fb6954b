package store

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestEachStorePacksOnlyItsOwnKeysAndAllocatesByTheBatch(t *testing.T) {
	text := schema.Type{Name: "text", Modifier: -1}
	table, err := schema.NewTable("t", []schema.Column{{Name: "id", Type: text}, {Name: "email", Type: text}},
		[]string{"id"}, "id")
	require.NoError(t, err)
	var changes []*sink.Change
	for i := range 10_000 {
		changes = append(changes,
			sinktest.Change(table, int64(i), nil, sinktest.Text(fmt.Sprint(i), fmt.Sprintf("c%d@example.com", i))))
	}
	stores, packed := []string{"a", "b"}, 0
	for _, name := range stores {
		recorded, _ := json.Marshal(index.Spec{
			IndexPart: config.IndexPart{Columns: config.KeyColumns("email")}, Store: name, Stores: stores,
		})
		store, own := &Store{}, 0
		allocations := testing.AllocsPerRun(2, func() {
			own = 0
			p := store.newPack(sink.View{Spec: recorded})
			for _, change := range changes {
				grown, _ := p.Add(t.Context(), change)
				own += min(1, grown)
			}
			p.Seal(nil)
		})
		require.Less(t, allocations, 500.0)
		require.InDelta(t, len(changes)/2, own, 1000)
		packed += own
	}
	require.Equal(t, len(changes), packed)
}
