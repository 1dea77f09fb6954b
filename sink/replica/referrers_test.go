package replica

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

func TestARowIsFollowedThroughChangesOfItsKey(t *testing.T) {
	table, err := schema.Define(schema.Table{
		Name: "countries", Kind: schema.Reference, PrimaryKey: []string{"code"},
		Columns: []schema.Column{{Name: "code", Type: schema.Type{Name: "text", Modifier: -1}}},
	})
	require.NoError(t, err)
	// "a>b" updates the key a to b. Without a it is an insert, and without b a delete.
	follow := func(statements string, unfinished ...sink.Transaction) string {
		var changes []*sink.Change
		for i, statement := range strings.Fields(statements) {
			from, to, _ := strings.Cut(statement, ">")
			at := schema.Position{Ordinal: uint64(i)}
			if from != "" {
				changes = append(changes,
					&sink.Change{Table: table, Op: schema.Delete, Before: schema.Row{[]byte(from)}, Position: at})
			}
			if to != "" {
				changes = append(changes,
					&sink.Change{Table: table, Op: schema.Create, After: schema.Row{[]byte(to)}, Position: at})
			}
		}
		return lists.Join(followRows(changes, unfinished), " ", func(f fate) string {
			text := string(f.first.Row()[0]) + ">"
			if f.last != nil {
				return text + string(f.last.Row()[0])
			}
			return text + map[bool]string{true: "?"}[f.doubtful]
		})
	}
	for statements, fates := range map[string]string{
		"a> >b":       "a>",
		"a>b b>c":     "a>c",
		"a>b b>":      "a>",
		"a>x b>a x>b": "a>b b>a",
		"a> b>a":      "a> b>a",
		"a>b >a":      "a>b",
		"a> >a":       "a>a",
		">a a>b b>":   "",
	} {
		require.Equal(t, fates, follow(statements), statements)
	}
	require.Equal(t, "a> b>?", follow("a> b>", sink.Transaction{}))
}
