//go:build !linux

package stack

import "os/exec"

// DieWithParent does nothing: only Linux can tie a child to its parent.
func DieWithParent(*exec.Cmd) {}
