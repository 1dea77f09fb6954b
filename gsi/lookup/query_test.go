package lookup

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink"
)

func FuzzCursorsGiveTextOrAreRefused(f *testing.F) {
	plain := index.New(sink.View{}, index.Spec{}, index.Forms{})
	ordered := index.New(sink.View{}, index.Spec{IndexPart: config.IndexPart{OrderBy: []string{"at"}}}, index.Forms{})
	for _, position := range []string{"", "42:7", "\x00", "\xff", "1a\x0042:7"} {
		f.Add(position)
		f.Add(new(Query).cursorAt(plain, position))
		f.Add(new(Query).cursorAt(ordered, position))
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, d := range []*index.Definition{plain, ordered} {
			if window, err := (&Query{Cursor: text}).afterCursor(d); err == nil {
				from, to := d.Addresses("key", window)
				require.NoError(t, CheckKeys([]string{from.Key, from.ID, to.Key, to.ID}))
			} else {
				require.ErrorAs(t, err, new(BadQuery))
			}
			if d.IsPosition(text) && len(text) <= maxPositionBytes {
				window, err := (&Query{Cursor: new(Query).cursorAt(d, text)}).afterCursor(d)
				require.NoError(t, err)
				require.Equal(t, index.Window{From: text + "\x01"}, window)
			}
		}
	})
}

func TestAnAnswersTimeIsInUTCWithThreeDecimals(t *testing.T) {
	for nanoseconds, want := range map[int]string{0: "000", 7_999_999: "007", 120_000_000: "120", 999_999_999: "999"} {
		at := time.Date(2027, 1, 2, 11, 0, 5, nanoseconds, time.FixedZone("", 3600))
		require.Equal(t, `"2027-01-02T10:00:05.`+want+`Z"`, string(appendTime(nil, at)))
	}
}
