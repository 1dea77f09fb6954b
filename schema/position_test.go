package schema

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestPositionsOrderByEraCommitOrdinalAndPart(t *testing.T) {
	rising := []Position{{0, 9, 9, 9}, {1, 0, 9, 9}, {1, 1 << 63, 0, 9}, {1, 1 << 63, 1, 0}, {1, 1 << 63, 1, 1}}
	for i, p := range rising {
		for j, q := range rising {
			require.Equal(t, min(max(i-j, -1), 1), p.Compare(q))
		}
	}
}

func TestEveryPositionAndLSNComesBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		position := rapid.Make[Position]().Draw(t, "position")
		source, parsed, err := ParsePosition(AppendPosition(nil, "shard_1", position))
		require.NoError(t, err)
		require.Equal(t, "shard_1", string(source))
		require.Equal(t, position, parsed)
		lsn, err := ParseLSN(position.Commit.String())
		require.NoError(t, err)
		require.Equal(t, position.Commit, lsn)
	})
}

func TestMalformedHeadersAreRefused(t *testing.T) {
	for _, header := range []string{
		"", "v2:a:1:2:3:4", "v1:a:1:2:3", "v1:a:1:2:3:4:5", "v1:a:1:-2:3:4", "v1:a:1::3:4", "v1:a:1:2:3:",
		"v1:a:1:2;3:4", "v1:a:1:2:3:18446744073709551616",
	} {
		_, _, err := ParsePosition([]byte(header))
		require.ErrorIs(t, err, ErrMalformed, header)
	}
	for _, header := range []string{"", "0:0:1", "2:2:1", "0:1", "0:1:2:3"} {
		_, err := ParsePiece([]byte(header))
		require.ErrorIs(t, err, ErrMalformed, header)
	}
	for _, text := range []string{"", "16B3748", "0/", "0/100000000", "0/1/2"} {
		_, err := ParseLSN(text)
		require.Error(t, err, text)
	}
}

func FuzzAParsedHeaderIsWrittenAlike(f *testing.F) {
	f.Add([]byte("v1:a:1:2:3:4"))
	f.Add([]byte("0:2:99"))
	f.Fuzz(func(t *testing.T, header []byte) {
		if source, position, err := ParsePosition(header); err == nil {
			sourceAgain, again, err := ParsePosition(AppendPosition(nil, string(source), position))
			require.NoError(t, err)
			require.Equal(t, string(source), string(sourceAgain))
			require.Equal(t, position, again)
		}
		if piece, err := ParsePiece(header); err == nil {
			again, err := ParsePiece(piece.Append(nil))
			require.NoError(t, err)
			require.Equal(t, piece, again)
			require.Less(t, piece.Index, piece.Count)
		}
	})
}
