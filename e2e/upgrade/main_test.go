//go:build long

// Package upgrade_test has today's programs take over what the last release has stored.
// It builds the release from git, so it needs a clone with that commit.
package upgrade_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

const (
	releasedCommit = "1bba795"
	checkout       = "../.."
)

func TestMain(m *testing.M) { rig.Main(m, 2) }

// programs are the paths of one version's binary and example subscriber.
type programs struct{ shardstream, subscriber string }

func releasedSource(t *testing.T) string {
	source, archive := t.TempDir(), filepath.Join(t.TempDir(), "source.tar")
	run(t, checkout, "git", "archive", "--output", archive, releasedCommit)
	run(t, source, "tar", "-xf", archive)
	return source
}

func buildReleased(t *testing.T) programs {
	source, bin := releasedSource(t), t.TempDir()
	run(t, source, "go", "build", "-buildvcs=false", "-o", bin, "./cmd/shardstream", "./sink/example")
	return programs{filepath.Join(bin, "shardstream"), filepath.Join(bin, "example")}
}

func buildCurrent(t *testing.T) programs { return programs{rig.Binary, rig.Build(t, "sink/example")} }

func run(t testing.TB, dir string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), args[0], args[1:]...)
	command.Dir = dir
	command.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%v:\n%s", args, output)
	return string(output)
}
