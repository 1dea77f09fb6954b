package reshard_test

import (
	"os"
	"os/exec"
	"strings"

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
