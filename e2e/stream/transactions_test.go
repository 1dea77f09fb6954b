package stream_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

const changesRead = "shardstream_capture_changes_total"

// sparse makes rows of which one in fifty is indexed. The rest cost the store nothing, and are counted instead.
func sparse(table string, from, to int) string {
	return fmt.Sprintf(`INSERT INTO %s (tenant, id, email) SELECT i %% 16, i, CASE WHEN i %% 50 = 0 THEN 'u' || i END
		FROM generate_series(%d, %d) i;`, table, from, to)
}

// awaitSteadily waits for a value to reach a goal. It times out only if the value stops rising.
func awaitSteadily(t *testing.T, goal int, value func() float64) {
	t.Helper()
	for reached := 0.0; reached < float64(goal); {
		before := reached
		rig.Until(t, fmt.Sprint("the count passes ", before), func() bool {
			time.Sleep(20 * time.Millisecond)
			reached = value()
			return reached > before
		})
	}
}

func TestAHugeTransactionArrivesExactlyInFlatMemoryThroughAKill(t *testing.T) {
	t.Parallel()
	memoryCap := rig.MemoryBound(160 << 20)
	rows := rig.Scale(100_000, 5_000_000)
	p := onOwnServer(t) // every walsender of a server has to read all of its WAL
	kafka, capture, api := p.upBehindKafkaProxy()
	kafka.Delay(0, rig.Scale(300*time.Millisecond, 0))
	p.shard.Exec(`BEGIN;` + sparse("users", 1, rows/2) +
		`SAVEPOINT undone; DELETE FROM users WHERE id <= 1000;` + insert("users", rows+1, rows+1000) +
		`ROLLBACK TO undone;` +
		`SAVEPOINT kept;` + sparse("users", rows/2+1, rows) + `RELEASE kept; COMMIT`)

	var capturePeak, targetPeak int
	watching := func(process *rig.Process, metric string) func() float64 {
		return func() float64 {
			capturePeak, targetPeak = max(capturePeak, capture.Memory()), max(targetPeak, api.Memory())
			return process.Metric(metric)
		}
	}
	awaitSteadily(t, rows/2, watching(capture, changesRead))
	capture.Kill()
	capture = p.startCapture()
	awaitSteadily(t, rows, watching(capture, changesRead))
	awaitSteadily(t, rows, watching(api, "shardstream_target_changes_total"))

	p.RequireRight()
	require.EqualValues(t, rows, api.Metric("shardstream_target_changes_total"))
	require.Positive(t, api.Metric("shardstream_target_repeats_total"))
	t.Logf("peak memory for %d rows: capture %d MiB, target %d MiB", rows, capturePeak>>20, targetPeak>>20)
	require.Less(t, capturePeak, memoryCap)
	require.Less(t, targetPeak, 2*memoryCap)
}

func TestAReplayWithoutOneOfItsTablesDropsNoRowOfTheOther(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	kafka, capture, api := p.upBehindKafkaProxy()
	kafka.Delay(0, 500*time.Millisecond)
	// Were only published rows counted, the users would take positions that the notes have used up.
	p.shard.Exec(insert("notes", 1, 2000) + `INSERT INTO users SELECT i % 16, i, 'u' || i, 0, repeat('x', 20000)
		FROM generate_series(1, 1000) i`)
	rig.Until(t, "a part of the transaction is applied", func() bool {
		return api.Metric("shardstream_target_changes_total") > 0
	})
	capture.Kill()
	require.Less(t, len(p.IndexEntries("users")), 1000)

	p.Set("tables.notes", "")
	p.Set("gsi.indexes.notes", "")
	p.Must("setup")
	backfilled := p.watchBackfills()
	p.startCapture()
	p.RequireRight()
	require.Empty(t, backfilled())
}
