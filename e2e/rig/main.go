// Package rig runs the real binary against real servers, for the whole-system tests.
package rig

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
)

// Binary is the path of shardstream, installed outside the checkout.
var Binary string

// Main installs the binary, runs the tests and exits. Call it from TestMain.
//
// Tests that mostly wait can run several at once. More of those that keep the cores busy would end no sooner,
// and starve the search server: Linux gives all its threads together the share of one Postgres backend.
func Main(m *testing.M, atOnce int) {
	_ = flag.Set("test.parallel", strconv.Itoa(atOnce))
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
