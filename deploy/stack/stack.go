// Package stack installs and runs PostgreSQL, Kafka, a search engine and
// ClickHouse on loopback, without containers, for tests, benchmarks and the demo.
//
// Start with stack.go and server.go. Each kind of server then has a file of its own, such as postgres.go.
package stack

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Stack is a folder of named servers. Everything known about them is in that
// folder, so any process can take over from one that was killed.
type Stack struct {
	dir string
}

// Temporary returns an empty stack whose servers and data go away when this
// process ends, however it ends.
func Temporary() (*Stack, error) {
	runs, err := cacheFolder("run")
	if err != nil {
		return nil, err
	}
	removeAbandoned(runs)

	// The folder gets its final name only once it is locked, or another process
	// could take it for abandoned.
	unlocked, err := os.MkdirTemp(runs, "new-")
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(runs, temporaryPrefix+strings.TrimPrefix(filepath.Base(unlocked), "new-"))
	if err := errors.Join(lockUntilExit(unlocked), os.Chmod(unlocked, 0o755), os.Rename(unlocked, dir)); err != nil {
		return nil, err
	}
	return &Stack{dir: dir}, startReaper(dir)
}

// Detached returns the stack that belongs to a checkout. Its servers outlive
// this process, and starting one that already runs changes nothing.
func Detached(checkout string) (*Stack, error) {
	path, err := filepath.Abs(checkout)
	if err != nil {
		return nil, err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	sum := sha256.Sum256([]byte(path))
	dir, err := cacheFolder("run", fmt.Sprintf("up-%x", sum[:6]))
	if err != nil {
		return nil, err
	}
	return &Stack{dir: dir}, nil
}

// Dir holds a folder for each server, with its data and its log.
func (s *Stack) Dir() string { return s.dir }

// Close ends every server of the stack and deletes its data.
func (s *Stack) Close() error {
	entries, err := os.ReadDir(s.dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, discard(filepath.Join(s.dir, entry.Name())))
		}
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(s.dir)
}
