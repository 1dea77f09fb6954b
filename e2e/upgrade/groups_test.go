//go:build long

package upgrade_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestAReleasedRouterPlacesNoKeyOnceThereAreGroups(t *testing.T) {
	t.Parallel()
	source := releasedSource(t)
	require.NoError(t, os.CopyFS(filepath.Join(source, "router"), os.DirFS("testdata/router")))
	run(t, source, "go", "build", "-buildvcs=false", "-o", "router.bin", "./router")

	r := rig.New(t, rig.Options{})
	r.Set("placement", "{ring: {shards: [s1]}}")
	for _, shard := range r.Shards {
		shard.AllowReplica()
	}
	api, flat := r.Up().URL(), r.ConfigWith("name", r.Name)
	follow := func() *rig.Process {
		r.Binary = filepath.Join(source, "router.bin")
		defer func() { r.Binary = "" }()
		return r.Spawn(flat, api, "7")
	}
	requireRefusal := func(router *rig.Process) {
		router.AwaitLog(fmt.Sprintf(`epoch %d: shard "", error the placement does not say`, r.MoveStatus().Epoch))
	}
	running := follow()
	running.AwaitLog(`epoch 1: shard "s1"`)

	file := filepath.Join(r.Dir, "groups.yaml")
	require.NoError(t, os.WriteFile(file, []byte(
		`{groups: {us: {ring: {shards: [s1]}}, eu: {ring: {shards: [s2]}}}, default_group: us, directory: {7: eu}}`,
	), 0o600))
	r.Must("reshard", "start", "--placement", file, "--wait")
	requireRefusal(running)
	r.Must("reshard", "switch-writes", "--budget", "2s")
	r.Must("reshard", "finish", "--grace", "0s")
	requireRefusal(running)
	requireRefusal(follow())
}
