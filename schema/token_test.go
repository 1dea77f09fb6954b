package schema_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema"
)

func FuzzTokensSurviveTheirTextForm(f *testing.F) {
	for _, seed := range []string{
		"s1:0/16B3748", "s-2:ffffffff/FFFFFFFF", ":0/0", "s1", "s1:0/100000000", "s1:-1/0", "s1:s2:0/1",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		token, err := schema.ParseToken(text)
		if err != nil {
			require.Zero(t, token)
			return
		}
		again, err := schema.ParseToken(token.String())
		require.NoError(t, err)
		require.Equal(t, token, again)
		require.NotEmpty(t, token.Shard)
	})
}
