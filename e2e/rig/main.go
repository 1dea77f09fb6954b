// Package rig runs the real binary against real servers, for the whole-system tests.
//
// Start with rig.go, which creates a pipeline's databases and configuration. command.go and process.go run the binary,
// and output.go decodes what it prints. The oracle_*.go files compare the targets with the shards.
package rig

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
)

// Binary is the path of this checkout's shardstream, in a temporary folder.
var Binary string

// Main builds the binary, runs the tests and exits. Call it from TestMain.
//
// atOnce is how many of the package's tests run in parallel. Raise it only for tests that mostly wait. Tests that keep
// the cores busy would end no sooner, and would starve the search server: Linux shares the CPU between sessions, so all
// of that server's threads together get as much as one Postgres backend.
func Main(m *testing.M, atOnce int) {
	_ = flag.Set("test.parallel", strconv.Itoa(atOnce))
	dir, err := os.MkdirTemp("", "shardstream-bin")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	// By default a program built with -race sleeps for a second before it exits, and tests run thousands of commands.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	status := 1
	if Binary, err = build("cmd/shardstream", dir); err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		status = stacktest.Run(m)
	}
	_ = os.RemoveAll(dir)
	os.Exit(status)
}

// Build compiles another of this checkout's programs, such as "sink/example", and returns its path.
func Build(t testing.TB, program string) string {
	t.Helper()
	path, err := build(program, t.TempDir())
	require.NoError(t, err)
	return path
}

// build compiles a program without cgo, as a release is, or with the race detector if the tests have it.
//
// `go build` would link it again for each package of tests. `go run` keeps the executable in Go's cache, and with
// -exec it runs `cp EXECUTABLE PATH` in place of the program.
func build(program, dir string) (path string, err error) {
	path = filepath.Join(dir, filepath.Base(program))
	cgo := "CGO_ENABLED=0"
	if raceDetector {
		cgo = "CGO_ENABLED=1"
	}
	command := exec.Command("go", "run", "-race="+strconv.FormatBool(raceDetector), "-exec", "cp",
		"github.com/shardstream/shardstream/"+program, path)
	command.Env = append(os.Environ(), cgo)
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", program, err, output)
	}
	return path, nil
}
