package rows_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/schema"
)

// requireSweepsSpare requires that the last backfill of a table has a whole record of each row before its sweep.
func requireSweepsSpare(t *testing.T, records []rig.Record, table string, rows int) {
	t.Helper()
	open, spared := map[int]int64{}, map[int]map[int]bool{}
	for _, record := range records {
		var control schema.Control
		var change struct{ After *struct{ ID int } }
		_ = json.Unmarshal([]byte(record.Header["control"]), &control) // a change has none
		switch partition := record.Partition; {
		case control.Begin != nil && control.Begin.Table == table:
			open[partition], spared[partition] = control.Begin.Backfill, map[int]bool{}
		case control.Sweep != nil && control.Sweep.Backfill == open[partition]:
			delete(open, partition)
		case open[partition] != 0 && record.Header["table"] == table && record.Header["omitted"] == "":
			require.NoError(t, json.Unmarshal(record.Value, &change))
			spared[partition][change.After.ID] = true
		}
	}
	for _, ids := range spared {
		rows -= len(ids)
	}
	require.Zero(t, rows, "rows that the sweep removes")
}
