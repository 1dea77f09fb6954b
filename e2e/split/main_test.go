// Package split_test takes one database to many: shard init, reshard prepare, the manual's routers and its guide.
package split_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 2) }

// world is a pipeline with no target. It has not been set up.
type world struct {
	*rig.Rig
	t  *testing.T
	s1 *rig.Database
}

// newWorld has the schema on s1, which owns every key, and some empty shards beside it.
func newWorld(t *testing.T, schema, tables string, empty int) *world {
	t.Helper()
	t.Parallel()
	w := &world{Rig: rig.New(t, rig.Options{Servers: rig.Shards(1), Stores: -1, Schema: schema, Tables: tables}), t: t}
	w.s1 = w.Shards["s1"]
	w.Set("control.url", "%q", w.s1.URL)
	w.Set("placement", "{ring: {shards: [s1]}}")
	for range empty {
		w.AddShard(nil)
	}
	for _, shard := range w.Shards {
		shard.AllowReplica()
	}
	return w
}

// program is one of the server's clients. Those on PATH may be too old for it.
func (w *world) program(name string) string { return filepath.Join(w.s1.Server.BinDir(), name) }

func (w *world) initCommand(shard string, more ...string) []string {
	return append([]string{"shard", "init", shard, "--from", "s1", "--pg-dump", w.program("pg_dump")}, more...)
}

func (w *world) refused(text string, args ...string) rig.Outcome {
	w.t.Helper()
	outcome := w.Try(args...)
	require.NotZero(w.t, outcome.Status, outcome.Output())
	require.Contains(w.t, outcome.Output(), text)
	return outcome
}

func (w *world) psql(url, script string) *exec.Cmd {
	command := exec.CommandContext(w.t.Context(), w.program("psql"), "-X", "--quiet", "-v", "ON_ERROR_STOP=1", url)
	command.Stdin = strings.NewReader(script)
	return command
}

func (w *world) runScript(url, script string) {
	w.t.Helper()
	output, err := w.psql(url, script).CombinedOutput()
	require.NoError(w.t, err, "%s\n%s", output, script)
}

func (w *world) dump(url string, flags ...string) string {
	w.t.Helper()
	var stderr strings.Builder
	command := exec.Command(w.program("pg_dump"), append(flags, url)...)
	command.Stderr = &stderr
	script, err := command.Output()
	require.NoError(w.t, err, stderr.String())
	return string(script)
}

func (w *world) switchWrites(action string) {
	w.t.Helper()
	w.Must("reshard", action, "--budget", "2s", "--timeout", rig.Timeout.String())
}

// scripts copies the manual's scripts into the rig's folder. It returns the environment that they need.
func (w *world) scripts(api string) (stack.Scripts, []string) {
	w.t.Helper()
	scripts, err := stack.CopyScripts(w.t.Context(), w.Dir, "../../docs/examples", "testdata")
	require.NoError(w.t, err)
	path := []string{filepath.Dir(rig.Binary), scripts.Bin, w.s1.Server.BinDir(), os.Getenv("PATH")}
	env := append(os.Environ(), "PATH="+strings.Join(path, ":"), "PIPELINE="+w.Name, "API="+api,
		"KAFKA_BROKERS="+strings.Join(w.Kafka.Addrs(), ","))
	for name, shard := range w.Shards {
		env = append(env, strings.ToUpper(name)+"_URL="+shard.URL)
	}
	return scripts, env
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}
