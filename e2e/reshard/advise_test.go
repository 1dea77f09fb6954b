package reshard_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

type change struct {
	Before float64 `json:"before"`
	After  float64 `json:"after"`
}

type advice struct {
	Imbalance struct {
		Size   change `json:"size"`
		Writes change `json:"writes"`
	} `json:"imbalance"`
	Shards []struct {
		Bytes  change `json:"bytes"`
		Writes change `json:"writes"`
	} `json:"shards"`
	File     string   `json:"placement_file,omitempty"`
	Commands []string `json:"commands"`
}

// runAdvice gives the printed commands to a shell. Only their time limits are changed, as in moveCommand.
func (w *world) runAdvice(printed string) {
	w.t.Helper()
	script := `shardstream() {
		case $2 in switch-writes) set -- "$@" --budget 2s;; finish) set -- "$@" --grace 0s;; esac
		"$BINARY" "$@"
	}` + "\n"
	for line := range strings.Lines(printed) {
		if strings.HasPrefix(line, "shardstream ") {
			script += line
		}
	}
	shell := exec.CommandContext(w.t.Context(), "sh", "-ec", script)
	shell.Dir, shell.Env = w.Dir, append(os.Environ(), "BINARY="+rig.Binary)
	output, err := shell.CombinedOutput()
	require.NoError(w.t, err, "%s\n%s", script, output)
}

func TestAdviceForANewShardRunsAsPrintedAndGivesThePromisedBalance(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.shop = w.FillShop(60, 1200)
	w.Must("setup")
	w.addShard()
	w.up()
	w.Shards["s1"].Exec(`UPDATE orders SET total = total + 1`)
	w.Wait()

	promised := rig.JSON[advice](w.Rig, "reshard", "advise")
	require.EqualValues(t, rig.Value[int](w.Shards["s1"], `SELECT count(*) FROM orders`),
		promised.Shards[0].Writes.Before, "the first load is no write")
	require.InDelta(t, 3, promised.Imbalance.Writes.Before, 0.01)
	require.Less(t, promised.Imbalance.Writes.After, 1.3)
	require.Empty(t, promised.File)

	byRule := rig.JSON[advice](w.Rig, "reshard", "advise", "--by", "size", "--max-keys", "2")
	require.FileExists(t, filepath.Join(w.Dir, byRule.File))
	w.Must("reshard", "plan", "--placement", byRule.File)

	promised = rig.JSON[advice](w.Rig, "reshard", "advise", "--by", "size")
	require.GreaterOrEqual(t, promised.Imbalance.Size.Before, 1.5)
	require.LessOrEqual(t, promised.Imbalance.Size.After, 1.1)
	w.runAdvice(w.Must("reshard", "advise", "--by", "size"))
	after := rig.JSON[advice](w.Rig, "reshard", "advise", "--by", "size")
	for i, shard := range after.Shards {
		require.Equal(t, promised.Shards[i].Bytes.After, shard.Bytes.Before)
	}
	require.Empty(t, after.Commands)
	require.Positive(t, rig.Value[int](w.Shards["s3"], `SELECT count(*) FROM orders`))
}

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
