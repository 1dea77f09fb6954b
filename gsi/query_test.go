package gsi

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func FuzzCursorsGiveTextOrAreRefused(f *testing.F) {
	for _, seed := range []string{
		"", "!", encodeCursor(""), encodeCursor("42:7"), encodeCursor("\x00"), encodeCursor("\xff"),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if id, err := decodeCursor(text); err == nil {
			require.True(t, isText(id) && len(id) <= maxStoredBytes)
		} else {
			require.ErrorAs(t, err, new(BadQuery))
		}
		if isText(text) && len(text) <= maxStoredBytes {
			id, err := decodeCursor(encodeCursor(text))
			require.NoError(t, err)
			require.Equal(t, text, id)
		}
	})
}

func FuzzNormalisingTwiceChangesNothing(f *testing.F) {
	for _, seed := range []string{
		"", " Ann@Example.com\u00a0", "Rene\u0301", "J\u030c", "\u0130", "I\u0307", "\u2000a",
	} {
		f.Add(seed, true, true, true)
	}
	f.Fuzz(func(t *testing.T, text string, trim, lower, nfc bool) {
		d := definition{trim: trim, lower: lower, nfc: nfc}
		if once := string(d.normalize([]byte(text))); isText(text) {
			require.Equal(t, once, string(d.normalize([]byte(once))))
		}
	})
}

func TestAnAnswersTimeIsInUTCWithThreeDecimals(t *testing.T) {
	for nanoseconds, want := range map[int]string{0: "000", 7_999_999: "007", 120_000_000: "120", 999_999_999: "999"} {
		at := time.Date(2027, 1, 2, 11, 0, 5, nanoseconds, time.FixedZone("", 3600))
		require.Equal(t, `"2027-01-02T10:00:05.`+want+`Z"`, string(appendTime(nil, at)))
	}
}
