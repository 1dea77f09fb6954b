package stack

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

const temporaryPrefix = "tmp-"

// startReaper leaves a process that closes the stack once its owner is gone.
// A parent-death signal would not do: it reaches only the direct child, which
// leaves frozen Postgres backends and all the data behind.
func startReaper(dir string) error {
	argv, err := childCommand(reaperRole, dir)
	if err != nil {
		return err
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of Ctrl-C
	if err := cmd.Start(); err != nil {
		return err
	}
	return cmd.Process.Release()
}

// reap waits for the lock that a temporary stack's owner holds for life.
func reap(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := waitForLock(context.Background(), folder); err != nil {
		return err
	}
	return (&Stack{dir: dir}).Close()
}

// removeAbandoned closes the stacks whose reaper died with their owner.
func removeAbandoned(runs string) {
	dirs, _ := filepath.Glob(filepath.Join(runs, temporaryPrefix+"*"))
	for _, dir := range dirs {
		folder, err := os.Open(dir)
		if err != nil {
			continue
		}
		if tryLock(folder) == nil {
			_ = (&Stack{dir: dir}).Close() // the next run tries again
		}
		_ = folder.Close()
	}
}
