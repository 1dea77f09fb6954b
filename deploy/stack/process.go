package stack

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"
)

// process names one process for good: ids are reused, but not with the same start time.
type process struct {
	PID     int
	Started string
}

// processStatus is what the system reports of a process that has not ended.
type processStatus struct {
	process
	parent  int
	stopped bool
}

func (p process) status() (processStatus, bool) {
	status, ok := inspectProcess(p.PID)
	return status, ok && status.process == p
}

func (p process) alive() bool {
	_, ok := p.status()
	return ok
}

// signal does nothing if the process has ended, even if another now has its id.
func (p process) signal(signal syscall.Signal) error {
	if !p.alive() {
		return nil
	}
	if err := syscall.Kill(p.PID, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("signal process %d: %w", p.PID, err)
	}
	return nil
}

// tree returns the process and its descendants, parents first. A process group
// would miss Postgres backends, which each start a session of their own.
func (p process) tree() []process {
	if !p.alive() {
		return nil
	}
	all := listProcesses()
	tree := []process{p}
	for i := 0; i < len(tree); i++ {
		for _, other := range all {
			if other.parent == tree[i].PID {
				tree = append(tree, other.process)
			}
		}
	}
	return tree
}

// freezeTree stops the tree and returns it. It looks again until it finds no
// new process, since one that is not stopped yet can still fork.
func (p process) freezeTree() ([]process, error) {
	var frozen []process
	for {
		running := slices.DeleteFunc(p.tree(), func(p process) bool { return slices.Contains(frozen, p) })
		if len(running) == 0 {
			return frozen, nil
		}
		frozen = append(frozen, running...)
		if err := signalAll(running, syscall.SIGSTOP); err != nil {
			return frozen, err
		}
		// A parent inside vfork cannot stop before its stopped child goes on, so do not insist.
		stopping, cancel := context.WithTimeout(context.Background(), time.Second)
		_ = waitUntil(stopping, func() bool { return !slices.ContainsFunc(running, process.runs) })
		cancel()
	}
}

func (p process) runs() bool {
	status, ok := p.status()
	return ok && !status.stopped
}

func (p process) killTree() error {
	tree, freezeErr := p.freezeTree()
	if err := errors.Join(freezeErr, signalAll(tree, syscall.SIGKILL)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	return waitForExit(ctx, tree)
}

// endTree asks the process to end, frozen or not, and waits for its whole tree.
func (p process) endTree(ctx context.Context, signal syscall.Signal) error {
	tree := p.tree()
	if err := errors.Join(signalAll(tree, syscall.SIGCONT), p.signal(signal)); err != nil {
		return err
	}
	return waitForExit(ctx, tree)
}

func signalAll(processes []process, signal syscall.Signal) error {
	var err error
	for _, p := range processes {
		err = errors.Join(err, p.signal(signal))
	}
	return err
}

func waitForExit(ctx context.Context, processes []process) error {
	return waitUntil(ctx, func() bool { return !slices.ContainsFunc(processes, process.alive) })
}
