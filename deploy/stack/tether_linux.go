package stack

import (
	"os/exec"
	"syscall"
)

// DieWithParent has a command killed when this process ends, however it ends.
func DieWithParent(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
