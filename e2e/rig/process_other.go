//go:build !linux

package rig

import "os/exec"

// Only Linux can tie a child to its parent; elsewhere the test's cleanup has to do.
func dieWithParent(*exec.Cmd) {}
