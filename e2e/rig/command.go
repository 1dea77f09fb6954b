package rig

import (
	"cmp"
	"context"
	"os/exec"
	"strings"

	"github.com/stretchr/testify/require"
)

// Outcome is how a command ended.
type Outcome struct {
	Status         int
	Stdout, Stderr string
}

// Output is all that it printed.
func (o Outcome) Output() string { return o.Stdout + o.Stderr }

func (r *Rig) binary() string { return cmp.Or(r.Binary, Binary) }

// Try runs a command in the rig's folder.
func (r *Rig) Try(args ...string) Outcome {
	r.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*Timeout)
	defer cancel()
	var stdout, stderr strings.Builder
	command := exec.CommandContext(ctx, r.binary(), args...)
	command.Dir, command.Stdout, command.Stderr = r.Dir, &stdout, &stderr
	err := command.Run()
	require.NotNil(r.T, command.ProcessState, "%v", err)
	outcome := Outcome{command.ProcessState.ExitCode(), stdout.String(), stderr.String()}
	r.requireNoSecret(outcome.Output())
	r.requireNoRace(outcome.Stderr)
	return outcome
}

// Must runs a command that has to succeed, and gives its standard output.
func (r *Rig) Must(args ...string) string {
	r.T.Helper()
	outcome := r.Try(args...)
	require.Zero(r.T, outcome.Status, "shardstream %s:\n%s", strings.Join(args, " "), outcome.Output())
	return outcome.Stdout
}

// Wait returns once every target has all that is committed.
func (r *Rig) Wait() {
	r.T.Helper()
	outcome := r.Try("wait", "--timeout", Timeout.String())
	if outcome.Status != 0 {
		require.Fail(r.T, "shardstream wait has failed", "%s\n%s", outcome.Output(), r.Try("status").Output())
	}
}

// Up sets the pipeline up, runs all roles, and waits for the first load.
func (r *Rig) Up() *Process {
	r.T.Helper()
	r.Must("setup")
	process := r.Start()
	r.Wait()
	return process
}

// requireNoRace looks for the race detector's report. The exit status would not do: it shows a race only if the
// program ends by itself, and tests kill processes and accept failed commands.
func (r *Rig) requireNoRace(stderr string) {
	r.T.Helper()
	if at := strings.Index(stderr, "WARNING: DATA RACE"); at >= 0 {
		r.T.Errorf("shardstream has a data race:\n%.10000s", stderr[at:])
	}
}

func (r *Rig) requireNoSecret(output string) {
	r.T.Helper()
	for _, databases := range []map[string]*Database{r.Shards, r.Stores} {
		for _, d := range databases {
			if strings.Contains(output, d.Password) {
				r.T.Errorf("a password was printed:\n%s", output)
			}
		}
	}
}
