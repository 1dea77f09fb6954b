package stacktest

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
)

// The test runs itself as the packages of a `make test`: two at once, and a third after they have ended.
func TestProcessesOfOneRunShareABrokerButNoNames(t *testing.T) {
	const reportsVariable = "STACKTEST_REPORTS"
	if reports := os.Getenv(reportsVariable); reports != "" {
		broker := Kafka(t).Brokers[0]
		report := broker.LogPath() + " " + strconv.Itoa(broker.PID())
		require.NoError(t, os.WriteFile(filepath.Join(reports, Name("process")), []byte(report), 0o600))
		return
	}
	reports := t.TempDir()
	t.Setenv(reportsVariable, reports)
	t.Setenv("SHARDSTREAM_KAFKA", "embedded") // it starts at once
	require.NoError(t, stack.RunSharing(t.Context(), "sh", "-ec", `"$@" & "$@"; wait $!; "$@"`, "sh",
		os.Args[0], "-test.run="+t.Name()))

	files, err := filepath.Glob(filepath.Join(reports, "*"))
	require.NoError(t, err)
	require.Len(t, files, 3, "each process has names of its own")
	brokers := map[string]bool{}
	for _, file := range files {
		report, err := os.ReadFile(file)
		require.NoError(t, err)
		brokers[string(report)] = true
		require.NoFileExists(t, string(report[:strings.LastIndex(string(report), " ")]), "the broker ends with the run")
	}
	require.Len(t, brokers, 1)
}
