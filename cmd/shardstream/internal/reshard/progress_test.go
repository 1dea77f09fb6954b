package reshard

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A copy at 1,000 rows a second takes 100 s for 100,000 rows, and as long again to compare them.
func TestTheTimeLeftCoversTheCopyAndItsVerification(t *testing.T) {
	for name, planned := range map[string]float64{"planned": 100_000, "the plan is lost": 0, "far too low": 500} {
		var p pace
		var progress Progress
		for second := 0.0; second < 200; second++ {
			w := work{
				planned: planned, copied: 1000 * min(second, 100), compared: 1000 * max(0, second-100),
				scanned: 10 * min(second, 100), pages: 1000, complete: second >= 100,
			}
			progress = p.advance(progress, w, 1000, time.Unix(int64(second), 0))
			if second > 0 {
				require.InDelta(t, 200-second, progress.SecondsLeft, 1, name)
				require.InDelta(t, second/200, progress.Done, 0.01, name)
				require.EqualValues(t, 100_000, progress.Rows, name)
			}
		}
	}
}

func TestProgressGoesByRowsAndNeverBackAndHasNoTimeLeftWhileItStandsStill(t *testing.T) {
	var p pace
	// The tenant's rows are all in the table's last pages.
	w := work{planned: 100_000, scanned: 900, pages: 1000}
	progress := p.advance(Progress{}, w, 0, time.Unix(0, 0))
	require.Less(t, progress.Done, 0.05)
	w.copied, w.scanned = 100_000, 950
	progress = p.advance(progress, w, 0, time.Unix(5, 0))
	require.Positive(t, progress.SecondsLeft)
	reached := progress.Done

	w.copied, w.pages = 130_000, 5000
	for second := range int64(30) {
		progress = p.advance(progress, w, 0, time.Unix(6+second, 0))
	}
	require.Equal(t, reached, progress.Done)
	require.Zero(t, progress.SecondsLeft)
}
