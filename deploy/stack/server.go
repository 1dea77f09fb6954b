package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

const (
	startTimeout = 3 * time.Minute
	probeTimeout = 5 * time.Second
)

// Server is one process tree with its ports and data. A server that does not
// run can be killed, stopped, frozen or thawed, to no effect.
type Server struct {
	folder       folder
	argv         []string
	env          []string
	unprivileged bool // run under the server account
	stopSignal   syscall.Signal
	abortSignal  syscall.Signal
	staleFile    string // left by a crash, and in the way of the next start
	probe        func(context.Context) error
}

// Name is the server's name in its stack.
func (s *Server) Name() string { return filepath.Base(s.folder.dir) }

// Addr is the host and port of the server's main protocol.
func (s *Server) Addr() string { return address(s.folder.Ports[0]) }

// LogPath is the file with the output of all the server's runs.
func (s *Server) LogPath() string { return filepath.Join(s.folder.dir, "log") }

// LogTail returns the last lines of the log.
func (s *Server) LogTail() string {
	log, _ := os.ReadFile(s.LogPath())
	return lastLines(log)
}

// PID is the id of the server's first process, or 0 if it does not run.
func (s *Server) PID() int {
	if root := s.root(); root.alive() {
		return root.PID
	}
	return 0
}

// Start runs the server on its ports and data, and waits until it answers.
// A server that already runs is only thawed.
func (s *Server) Start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var err error
	if s.root().alive() {
		err = s.Thaw()
	} else {
		err = s.launch(ctx)
	}
	if err == nil {
		err = s.waitUntilReady(ctx)
	}
	if err != nil {
		return fmt.Errorf("start %s: %w\n%s ends with:\n%s", s.Name(), err, s.LogPath(), s.LogTail())
	}
	return nil
}

// Stop shuts the server down cleanly. If ctx ends first, it is left shutting down.
func (s *Server) Stop(ctx context.Context) error {
	if err := s.root().endTree(ctx, s.stopSignal); err != nil {
		return fmt.Errorf("stop %s: %w", s.Name(), err)
	}
	return nil
}

// Kill sends SIGKILL to all the server's processes and waits until they are gone.
func (s *Server) Kill() error { return s.root().killTree() }

// Freeze sends SIGSTOP to all the server's processes. Connections stay open, unanswered.
func (s *Server) Freeze() error {
	_, err := s.root().freezeTree()
	return err
}

// Thaw undoes Freeze.
func (s *Server) Thaw() error { return signalAll(s.root().tree(), syscall.SIGCONT) }

// Remove ends the server and deletes its data.
func (s *Server) Remove() error { return discard(s.folder.dir) }

func (s *Server) root() process { return lastLaunch(s.folder.dir).process }

func (s *Server) launch(ctx context.Context) error {
	if err := s.waitForPorts(ctx); err != nil {
		return err
	}
	if s.staleFile != "" {
		if err := os.RemoveAll(s.staleFile); err != nil {
			return err
		}
	}
	log, err := os.OpenFile(s.LogPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()

	// The shell becomes the server only after its id is on disk, so there is no
	// moment at which killing this process leaves a server that nobody can find.
	cmd := exec.Command("/bin/sh",
		append([]string{"-c", `read -r recorded && exec "$0" "$@" </dev/null`}, s.argv...)...)
	cmd.Dir = s.folder.work()
	cmd.Env = append(serverEnvironment(cmd.Dir), s.env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if s.unprivileged {
		cmd.SysProcAttr.Credential = serverAccount()
	}
	gate, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	defer gate.Close()
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()

	status, _ := inspectProcess(cmd.Process.Pid)
	record := launchRecord{process: status.process, Abort: s.abortSignal}
	if err := writeJSON(filepath.Join(s.folder.dir, launchFile), record); err != nil {
		return err
	}
	_, err = fmt.Fprintln(gate)
	return err
}

// waitForPorts keeps a stranger on one of the ports from passing for the server.
func (s *Server) waitForPorts(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	for _, port := range s.folder.Ports {
		if waitUntil(ctx, func() bool { return portIsFree(port) }) != nil {
			return fmt.Errorf("port %d is in use\nfree it, or run make down to get new ports", port)
		}
	}
	return nil
}

func (s *Server) waitUntilReady(ctx context.Context) error {
	root := s.root()
	var err error
	waitErr := waitUntil(ctx, func() bool {
		if !root.alive() {
			err = errors.New("the server exited")
			return true
		}
		attempt, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		err = s.probe(attempt)
		return err == nil
	})
	return errors.Join(waitErr, err)
}
