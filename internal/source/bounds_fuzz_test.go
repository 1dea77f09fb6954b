package source

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/lists"
)

func FuzzABoundIsParsedIntoItsValues(f *testing.F) {
	for _, seed := range [][2]string{
		{"a", "b"}, {"it's", "', '"}, {") TO (", ""}, {"MINVALUE", "a\nb"}, {"FOR VALUES IN (1, NULL)", `\`},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		values := func(bound string) [][]string {
			return lists.Map(parseBound(bound), func(list []string) []string { return lists.Map(list, unquote) })
		}
		require.LessOrEqual(t, len(values(a)), 2)
		x, y := "'"+strings.ReplaceAll(a, "'", "''")+"'", "'"+strings.ReplaceAll(b, "'", "''")+"'"
		require.Equal(t, [][]string{{a, "-1", b}}, values("FOR VALUES IN ("+x+", -1, "+y+")"))
		require.Equal(t, [][]string{{a, b}, {b, "MAXVALUE"}},
			values("FOR VALUES FROM ("+x+", "+y+") TO ("+y+", MAXVALUE)"))
	})
}
