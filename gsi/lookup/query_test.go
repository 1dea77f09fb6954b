package lookup

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/gsi/internal/index"
)

func FuzzCursorsGiveTextOrAreRefused(f *testing.F) {
	for _, seed := range []string{
		"", "!", encodeCursor(""), encodeCursor("42:7"), encodeCursor("\x00"), encodeCursor("\xff"),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if first, err := firstIDAfter(text); err == nil {
			require.True(t, isText(first) && len(strings.TrimSuffix(first, "\x01")) <= index.MaxStoredBytes)
		} else {
			require.ErrorAs(t, err, new(BadQuery))
		}
		if isText(text) && len(text) <= index.MaxStoredBytes {
			first, err := firstIDAfter(encodeCursor(text))
			require.NoError(t, err)
			require.Equal(t, text+"\x01", first)
		}
	})
}

func TestAnAnswersTimeIsInUTCWithThreeDecimals(t *testing.T) {
	for nanoseconds, want := range map[int]string{0: "000", 7_999_999: "007", 120_000_000: "120", 999_999_999: "999"} {
		at := time.Date(2027, 1, 2, 11, 0, 5, nanoseconds, time.FixedZone("", 3600))
		require.Equal(t, `"2027-01-02T10:00:05.`+want+`Z"`, string(appendTime(nil, at)))
	}
}
