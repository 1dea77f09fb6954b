package stack

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// sharedStackVariable holds the folder of RunSharing's stack, in the environment of the command that it runs.
const sharedStackVariable = "SHARDSTREAM_SHARED_STACK"

// RunSharing runs a command with an empty temporary stack, which the command's processes can find with Inherited.
// `go test` runs each package in a process of its own, and this lets them all use one server.
func RunSharing(ctx context.Context, program string, args ...string) error {
	s, err := Temporary()
	if err != nil {
		return err
	}
	command := exec.CommandContext(ctx, program, args...)
	command.Env = append(os.Environ(), sharedStackVariable+"="+s.dir)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGINT) }
	return errors.Join(command.Run(), s.Close())
}

// Inherited returns the stack of the RunSharing that this process runs under, or nil. Other processes use it too, so
// start its servers under Lock, and do not stop them or close it.
func Inherited() *Stack {
	if dir := os.Getenv(sharedStackVariable); dir != "" {
		return &Stack{dir: dir}
	}
	return nil
}

// Lock makes processes take turns at starting the named server. The first creates it, and the others find it running.
func (s *Stack) Lock(ctx context.Context, name string) (unlock func(), err error) {
	held, err := lock(ctx, filepath.Join(s.dir, name+".lock"))
	return func() { _ = held.Close() }, err
}
