//go:build long

package reshard_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestAMovesProgressCoversAllItsTablesAndGivesTheTimeLeft(t *testing.T) {
	type status struct {
		Phase    string `json:"phase"`
		Progress struct {
			Copied int     `json:"rows_copied"`
			Rows   int     `json:"rows"`
			Done   float64 `json:"done"`
			Left   float64 `json:"seconds_left,omitempty"`
		} `json:"progress"`
	}
	w := newWorld(t, rig.Options{})
	w.shop = w.FillShop(10, 8000)
	const rows = 1 + 800 + 200
	first := w.up()
	w.Wait()
	first.Stop()
	w.Set("backfill.rows_per_second", "300")
	w.Start()
	w.Must("reshard", "start", "--key", strconv.Itoa(w.tenantOnS1(0)), "--to", "s2")
	var last status
	var timed bool
	rig.Until(t, "the copy is verified", func() bool {
		now := rig.JSON[status](w.Rig, "reshard", "status")
		require.GreaterOrEqual(t, now.Progress.Done, last.Progress.Done)
		if now.Phase == "copying" && now.Progress.Copied > 0 {
			require.Equal(t, rows, now.Progress.Rows)
			require.InDelta(t, float64(now.Progress.Copied)/(2*rows), now.Progress.Done, 0.02)
		}
		timed, last = timed || now.Progress.Left > 0, now
		return now.Phase == "ready"
	})
	require.True(t, timed, "it never gave the time left")
	require.Equal(t, []float64{rows, 1, 0},
		[]float64{float64(last.Progress.Copied), last.Progress.Done, last.Progress.Left})
}
