// Package rig runs the real binary against real servers, for the whole-system tests.
package rig

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
)

// Binary is the path of shardstream, installed outside the checkout.
var Binary string

// Main installs the binary, runs the tests and exits. Call it from TestMain.
func Main(m *testing.M) {
	// The tests mostly wait, so more of them than there are cores can run at once.
	_ = flag.Set("test.parallel", "4")
	dir, err := os.MkdirTemp("", "shardstream-bin")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	Binary = filepath.Join(dir, "shardstream")
	install := exec.Command("go", "install", "-ldflags=-s -w", "github.com/shardstream/shardstream/cmd/shardstream")
	install.Env, install.Stderr = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0"), os.Stderr
	status := 1
	if install.Run() == nil {
		status = stacktest.Run(m)
	}
	_ = os.RemoveAll(dir)
	os.Exit(status)
}
