package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/shardstream/shardstream/deploy/stack"
)

// process is a program that ends no later than the scope that started it.
type process struct {
	command *exec.Cmd
	log     string
	ended   chan struct{}
}

func (b *bench) spawn(program string, args ...string) (*process, error) {
	log, err := os.Create(filepath.Join(b.dir, b.newName("log")))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &process{exec.Command(program, args...), log.Name(), make(chan struct{})}
	p.command.Stdout, p.command.Stderr = log, log
	stack.DieWithParent(p.command)
	if err := p.command.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.command.Wait() // wait reports the status
		close(p.ended)
	}()
	b.later(func(ctx context.Context) {
		if err := p.stop(ctx); ctx.Err() != nil {
			fmt.Fprintln(os.Stderr, "bench:", err)
			_ = p.command.Process.Kill()
		}
	})
	return p, nil
}

func (p *process) pid() int { return p.command.Process.Pid }

func (p *process) account() account { return account{ownCPU, []int{p.pid()}} }

// wait fails unless the program succeeds.
func (p *process) wait(ctx context.Context) error {
	select {
	case <-p.ended:
		if p.command.ProcessState.Success() {
			return nil
		}
		return p.explain(fmt.Errorf("%s", p.command.ProcessState))
	case <-ctx.Done():
		return p.explain(ctx.Err())
	}
}

func (p *process) stop(ctx context.Context) error {
	_ = p.command.Process.Signal(syscall.SIGTERM) // it may have ended
	return p.wait(ctx)
}

// explain adds the end of the program's output to an error.
func (p *process) explain(err error) error {
	if err == nil {
		return nil
	}
	log, _ := os.ReadFile(p.log)
	return fmt.Errorf("%w\n%s %s printed:\n%s",
		err, filepath.Base(p.command.Path), p.command.Args[1], log[max(0, len(log)-2000):])
}

var listening = regexp.MustCompile(`"address":"([^"]+)"`)

// address waits until the program has logged where it listens.
func (p *process) address(ctx context.Context) (string, error) {
	var found [][]byte
	err := until(ctx, "it listens", func() (bool, error) {
		log, err := os.ReadFile(p.log)
		found = listening.FindSubmatch(log)
		return found != nil, err
	})
	if err != nil {
		return "", p.explain(err)
	}
	return string(found[1]), nil
}
