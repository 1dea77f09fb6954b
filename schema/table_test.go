package schema

import (
	"testing"

	"github.com/stretchr/testify/require"
)

var keyed = []Column{{Name: "id", Type: scalar("int8")}, {Name: "merchant", Type: scalar("int8")}}

func TestIdentityIsTheShardKeyAndThenTheRestOfThePrimaryKey(t *testing.T) {
	tuple := Tuple{[]byte("1"), []byte("7")}
	for _, primaryKey := range [][]string{{"id"}, {"id", "merchant"}} {
		table := mustTable(t, primaryKey, "merchant", keyed...)
		require.Equal(t, "7:1", string(table.AppendTupleIdentity(nil, tuple)))
		require.Equal(t, "7", string(table.RecordKey(tuple)))
	}
	reference := mustTable(t, []string{"id"}, "", keyed...)
	require.Equal(t, "1", string(reference.AppendTupleIdentity(nil, tuple)))
	require.Equal(t, "orders", string(reference.RecordKey(tuple)))
}

func TestATableWithoutItsKeysIsRefused(t *testing.T) {
	_, err := NewTable("orders", keyed, nil, "merchant")
	require.ErrorContains(t, err, "no primary key")
	_, err = NewTable("orders", keyed, []string{"id"}, "tenant")
	require.ErrorContains(t, err, `"tenant"`)
}

func TestATableKeepsNothingOfItsArguments(t *testing.T) {
	columns, primaryKey := []Column{keyed[0], keyed[1]}, []string{"id"}
	table := mustTable(t, primaryKey, "merchant", columns...)
	before := table.JSON()
	columns[0].Name, primaryKey[0] = "other", "other"
	require.Equal(t, string(before), string(table.JSON()))
}

func TestAnotherTypeIsAnotherVersion(t *testing.T) {
	narrower := mustTable(t, []string{"id"}, "merchant", Column{Name: "id", Type: scalar("int4")}, keyed[1])
	require.NotEqual(t, mustTable(t, []string{"id"}, "merchant", keyed...).Version(), narrower.Version())
}

func TestATableOfANewerFormatAsksForAnUpgrade(t *testing.T) {
	_, err := ParseTable([]byte(`{"format":2}`))
	require.ErrorContains(t, err, "upgrade shardstream")
}

func FuzzAParsedTableKeepsItsVersion(f *testing.F) {
	table, _, _ := sample(f)
	f.Add(table.JSON())
	f.Fuzz(func(t *testing.T, data []byte) {
		table, err := ParseTable(data)
		if err != nil {
			return
		}
		again, err := ParseTable(table.JSON())
		require.NoError(t, err)
		require.Equal(t, table.Version(), again.Version())
		require.NotEmpty(t, table.Identity())
	})
}
