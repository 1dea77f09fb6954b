package stack

import (
	"context"
	"errors"
	"os"
	"sync"
	"syscall"
)

// lifelongLocks keeps the garbage collector from closing, and so unlocking, its files.
var lifelongLocks sync.Map

func tryLock(file *os.File) error {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
}

func waitForLock(ctx context.Context, file *os.File) error {
	var err error
	waitErr := waitUntil(ctx, func() bool {
		err = tryLock(file)
		return !errors.Is(err, syscall.EWOULDBLOCK)
	})
	return errors.Join(waitErr, err)
}

// lock takes a lock between processes, which closing the file releases.
func lock(ctx context.Context, path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return nil, err
	}
	if err := waitForLock(ctx, file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// lockUntilExit locks an existing file or folder, or fails if it is locked.
func lockUntilExit(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	if err := tryLock(file); err != nil {
		return errors.Join(err, file.Close())
	}
	lifelongLocks.Store(file, nil)
	return nil
}
