package schema

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachKindOfRowHasItsOwnIdentityRecordKeyAndPlacementKey(t *testing.T) {
	text := Type{Name: "text", Modifier: -1}
	columns := []Column{{Name: "k", Type: text}, {Name: "id", Type: text}}
	for name, c := range map[string]struct {
		table               Table
		key                 []byte
		identity, recordKey string
		placed              bool
	}{
		"sharded":           {Table{ShardKey: "k"}, []byte("42"), `42:7`, "42", true},
		"an empty key":      {Table{ShardKey: "k", NullableKey: true}, []byte{}, `:7`, "", true},
		"a NULL key":        {Table{ShardKey: "k", NullableKey: true}, nil, `\@s1:7`, `\@s1:7`, false},
		"a key like a mark": {Table{ShardKey: "k", NullableKey: true}, []byte(`\@s1`), `\\@s1:7`, `\@s1`, true},
		"local":             {Table{Kind: Local}, []byte("42"), `\@s1:7`, `\@s1:7`, false},
		"one schema each":   {Table{Kind: PerSchema, ShardKey: "k"}, []byte("a:b"), `a\:b:7`, "a:b", true},
		"reference":         {Table{}, []byte("42"), `7`, "t", false},
	} {
		t.Run(name, func(t *testing.T) {
			c.table.Name, c.table.Columns, c.table.PrimaryKey = "t", columns, []string{"id"}
			defined, err := Define(c.table)
			require.NoError(t, err)
			parsed, err := ParseTable(defined.JSON())
			require.NoError(t, err)
			table, tuple := parsed.On("s1"), Tuple{c.key, []byte("7")}
			require.Equal(t, defined.Version(), table.Version())
			require.Equal(t, defined.Kind, table.Kind)
			require.True(t, table.HasIdentity(tuple))
			require.Equal(t, c.identity, string(table.AppendTupleIdentity(nil, tuple)))
			require.Equal(t, c.identity, string(table.AppendIdentity(nil, table.Row(tuple))))
			require.Equal(t, c.recordKey, string(table.RecordKey(tuple)))
			require.Equal(t, c.recordKey, table.RecordKeyOf(c.identity))
			key, placed := table.PlacementKeyOf(c.identity)
			require.Equal(t, c.placed, placed)
			require.Equal(t, c.placed, table.PlacementKey(table.Row(tuple)) != nil)
			require.Equal(t, key, string(table.PlacementKey(table.Row(tuple))))
			shard, parts := SplitIdentity(c.identity)
			require.Equal(t, table.IsLocal(tuple), shard == "s1")
			require.Equal(t, "7", parts[len(parts)-1])
		})
	}
}
