package stack

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// recordSleeper starts a process and records it as the server in a new folder.
func recordSleeper(t *testing.T, dir string, edit func(*process)) process {
	t.Helper()
	cmd := exec.Command("sleep", "60")
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	status, ok := inspectProcess(cmd.Process.Pid)
	require.True(t, ok)
	record := launchRecord{process: status.process}
	edit(&record.process)
	require.NoError(t, makePublicFolder(dir))
	require.NoError(t, writeJSON(filepath.Join(dir, launchFile), record))
	return status.process
}

func TestCloseSparesAProcessThatReusedAServersID(t *testing.T) {
	s := &Stack{dir: t.TempDir()}
	server := recordSleeper(t, filepath.Join(s.dir, "running"), func(*process) {})
	stranger := recordSleeper(t, filepath.Join(s.dir, "ended"), func(p *process) { p.Started = "earlier" })

	require.NoError(t, s.Close())

	require.False(t, server.alive())
	require.True(t, stranger.runs())
}

func TestOnlyUnlockedStacksAreTakenForAbandoned(t *testing.T) {
	runs := t.TempDir()
	orphan := recordSleeper(t, filepath.Join(runs, temporaryPrefix+"abandoned", "server"), func(*process) {})
	owned := recordSleeper(t, filepath.Join(runs, temporaryPrefix+"owned", "server"), func(*process) {})
	require.NoError(t, lockUntilExit(filepath.Join(runs, temporaryPrefix+"owned")))

	removeAbandoned(runs)

	require.False(t, orphan.alive())
	require.True(t, owned.runs())
}
