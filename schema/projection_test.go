package schema_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema"
)

func projectedTable(t *testing.T, keyOnly bool) *schema.Table {
	text := schema.Type{Name: "text"}
	table, err := schema.Define(schema.Table{
		Name: "users", ShardKey: "tenant", PrimaryKey: []string{"id"}, KeyOnly: keyOnly,
		Columns: []schema.Column{
			{Name: "note", Type: text}, {Name: "tenant", Type: text}, {Name: "id", Type: text},
			{Name: "address", Type: text, Former: []string{"email"}}, {Name: "seen", Type: text},
		},
	})
	require.NoError(t, err)
	return table
}

// textRow takes "" for NULL.
func textRow(table *schema.Table, values ...string) schema.Row {
	tuple := make(schema.Tuple, len(values))
	for i, value := range values {
		if value != "" {
			tuple[i] = []byte(value)
		}
	}
	return table.Row(tuple)
}

func TestProjectionBindsNamesThroughRenamesAndAlwaysHasTheIdentity(t *testing.T) {
	table := projectedTable(t, false)
	all, _ := table.Project(nil, nil)
	require.Equal(t, []int{0, 1, 2, 3, 4}, all.Columns)

	some, _ := table.Project([]string{"note", "not_yet_added"}, []string{"email"})
	require.Equal(t, []int{0, 1, 2, 3}, some.Columns)
	require.Equal(t, []int{3}, some.Key)

	none, lacking := table.Project(nil, []string{"email", "phone"})
	require.Nil(t, none)
	require.Equal(t, "phone", lacking)
}

func TestProjectionHoldsNoRowWithANullInItsKey(t *testing.T) {
	table := projectedTable(t, false)
	keyed, _ := table.Project(nil, []string{"email", "note"})
	row := textRow(table, `a "b"`, "1", "2", "ann@example.com", "")
	require.True(t, keyed.Holds(row))
	require.Equal(t, [][]byte{[]byte("ann@example.com"), []byte(`a "b"`)}, keyed.AppendKey(nil, row))
	require.False(t, keyed.Holds(textRow(table, "", "1", "2", "ann@example.com", "")))
	require.False(t, keyed.Holds(nil))

	plain, _ := table.Project(nil, nil)
	require.True(t, plain.Holds(textRow(table, "", "1", "2", "", "")))
	require.False(t, plain.Holds(nil))
}

func TestProjectionIgnoresOnlyUpdatesOfOtherColumns(t *testing.T) {
	table := projectedTable(t, false)
	p, _ := table.Project([]string{"note"}, []string{"email"})
	before := textRow(table, "a", "1", "2", "ann", "monday")
	require.True(t, p.Same(before, textRow(table, "a", "1", "2", "ann", "friday")))
	require.False(t, p.Same(before, textRow(table, "", "1", "2", "ann", "monday")))
	require.False(t, p.Same(before, textRow(table, "a", "1", "2", "bob", "monday")))

	keyOnly, _ := projectedTable(t, true).Project([]string{"note"}, nil)
	identity := textRow(table, "", "1", "2", "", "")
	require.False(t, keyOnly.Same(identity, identity), "the old note may have been anything")
}
