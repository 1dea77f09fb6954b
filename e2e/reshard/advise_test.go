package reshard_test

import (
	"os"
	"os/exec"
	"path/filepath"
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
