package schema

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzJoinedKeysSplitIntoTheirParts(f *testing.F) {
	for _, seed := range [][2]string{{"a:b", "c"}, {"a", "b:c"}, {`a\`, ""}, {"", `\:`}, {"", ""}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		require.Equal(t, []string{first, second}, SplitKey(string(JoinKey(nil, first, second))))
		require.NotEmpty(t, SplitKey(first))
	})
}
