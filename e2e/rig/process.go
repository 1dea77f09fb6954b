package rig

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
)

// Process is a running command. It is killed when the test ends.
type Process struct {
	rig     *Rig
	command *exec.Cmd
	log     string
	ended   chan struct{}
}

// Start starts `shardstream run` with more arguments.
func (r *Rig) Start(args ...string) *Process {
	r.T.Helper()
	return r.Spawn(append([]string{"run"}, args...)...)
}

// Spawn starts any command. Its log is checked for passwords and the shop's values, and shown if the test fails.
func (r *Rig) Spawn(args ...string) *Process {
	r.T.Helper()
	log, err := os.CreateTemp(r.Dir, "log")
	require.NoError(r.T, err)
	defer log.Close()
	p := &Process{rig: r, command: exec.Command(r.binary(), args...), log: log.Name(), ended: make(chan struct{})}
	p.command.Dir, p.command.Stdout, p.command.Stderr = r.Dir, log, log
	stack.DieWithParent(p.command)
	require.NoError(r.T, p.command.Start())
	go func() {
		_ = p.command.Wait()
		close(p.ended)
	}()
	r.T.Cleanup(func() {
		p.Kill()
		text := p.Log()
		r.requireNoSecret(text)
		r.requireNoRace(text)
		if args[0] == "run" &&
			(strings.Contains(strings.ToLower(text), "@example.com") || strings.Contains(text, "panic:")) {
			r.T.Error("the log has a row's value, or a panic")
		}
		if r.T.Failed() {
			r.T.Logf("shardstream %s:\n%s", strings.Join(args, " "), text[max(0, len(text)-3000):])
		}
	})
	return p
}

// Log is what it has printed so far.
func (p *Process) Log() string {
	data, _ := os.ReadFile(p.log)
	return string(data)
}

// AwaitLog waits for some text to be printed.
func (p *Process) AwaitLog(text string) {
	p.rig.T.Helper()
	Until(p.rig.T, "the log has "+text, func() bool { return strings.Contains(p.Log(), text) })
}

var listening = regexp.MustCompile(`"address":"([^"]+)"`)

// URL waits for the HTTP server, and gives its root with no slash.
func (p *Process) URL() string {
	p.rig.T.Helper()
	p.AwaitLog(`"listening"`)
	return "http://" + listening.FindStringSubmatch(p.Log())[1]
}

// Kill is kill -9.
func (p *Process) Kill() {
	_ = p.command.Process.Kill() // it may have ended
	<-p.ended
}

// Stop asks for a clean shutdown, which has to succeed.
func (p *Process) Stop() {
	p.rig.T.Helper()
	p.signal(syscall.SIGTERM)
	require.Zero(p.rig.T, p.ExitStatus())
}

// Interrupt is Ctrl-C.
func (p *Process) Interrupt() { p.signal(syscall.SIGINT) }

// ExitStatus waits for the process to end.
func (p *Process) ExitStatus() int {
	p.rig.T.Helper()
	select {
	case <-p.ended:
	case <-time.After(Timeout):
		require.Fail(p.rig.T, "the process has not ended")
	}
	return p.command.ProcessState.ExitCode()
}

// Freeze stops it without its sockets closing, until Thaw.
func (p *Process) Freeze() {
	p.rig.T.Helper()
	p.signal(syscall.SIGSTOP)
	// Its threads run on for a moment after the signal.
	var err error = syscall.EINTR
	for errors.Is(err, syscall.EINTR) {
		_, err = syscall.Wait4(p.command.Process.Pid, nil, syscall.WUNTRACED, nil)
	}
	require.NoError(p.rig.T, err)
}

// Thaw lets it go on.
func (p *Process) Thaw() { p.signal(syscall.SIGCONT) }

func (p *Process) signal(signal syscall.Signal) {
	p.rig.T.Helper()
	require.NoError(p.rig.T, p.command.Process.Signal(signal))
}

// Memory is its resident size in bytes.
func (p *Process) Memory() int {
	p.rig.T.Helper()
	out, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(p.command.Process.Pid)).Output()
	require.NoError(p.rig.T, err)
	kilobytes, err := strconv.Atoi(strings.TrimSpace(string(out)))
	require.NoError(p.rig.T, err)
	return kilobytes << 10
}
