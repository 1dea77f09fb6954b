package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/shardstream/shardstream/deploy/stack"
)

// newShardAcrossVeth starts a server in a network namespace of its own. The namespace and the pair end with it.
func (b *bench) newShardAcrossVeth(ctx context.Context) ([]*database, error) {
	if os.Geteuid() != 0 {
		return nil, fmt.Errorf("%w: a network namespace needs root", errSkipped)
	}
	if _, err := exec.LookPath("ip"); err != nil {
		return nil, fmt.Errorf("%w: install iproute2", errSkipped)
	}
	// The range is reserved for benchmarks, and the process id keeps two runs apart.
	pid := os.Getpid()
	link, subnet := fmt.Sprint("bench", pid), fmt.Sprintf("198.18.%d.", pid%256)
	near, far := subnet+"1", subnet+"2"

	var server *stack.Postgres
	err := inNewNamespace(func() (err error) {
		err = ip(ctx, "link set lo up", fmt.Sprintf("link add eth0 type veth peer name %s netns %d", link, pid),
			"address add "+far+"/30 dev eth0", "link set eth0 up")
		if err != nil {
			return err
		}
		options := durablePostgres()
		options.Settings["listen_addresses"] = "127.0.0.1," + far
		if server, err = b.stack.StartPostgres(ctx, b.newName("far"), options); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(server.DataDir(), "pg_hba.conf"),
			[]byte("host all all samenet scram-sha-256\n"), 0o600); err != nil {
			return err
		}
		return server.Exec(ctx, "SELECT pg_reload_conf()")
	})
	if server != nil {
		b.later(func(context.Context) { _ = server.Remove() })
	}
	if err == nil {
		err = ip(ctx, "address add "+near+"/30 dev "+link, "link set "+link+" up")
	}
	if err != nil {
		return nil, err
	}
	shard, err := openDatabase(ctx, server, strings.Replace(server.URL(), "127.0.0.1", far, 1))
	if err == nil {
		b.later(func(context.Context) { shard.Close() })
	}
	return []*database{shard}, err
}

// inNewNamespace works on a thread whose sockets and children belong to a new network namespace.
func inNewNamespace(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if syscall.Gettid() == os.Getpid() {
			// The first thread names the process's namespace, so hold it while another does the work.
			defer runtime.UnlockOSThread()
			done <- inNewNamespace(work)
			return
		}
		home, err := os.Open("/proc/self/ns/net")
		if err != nil {
			done <- err
			return
		}
		defer home.Close()
		if err := syscall.Unshare(syscall.CLONE_NEWNET); err != nil {
			done <- fmt.Errorf("%w: make a network namespace: %w", errSkipped, err)
			return
		}
		workErr := work()
		// The thread goes back and lives on, since its end would kill the tethered processes that it has started.
		if err = unix.Setns(int(home.Fd()), syscall.CLONE_NEWNET); err == nil {
			runtime.UnlockOSThread()
		}
		done <- errors.Join(workErr, err)
	}()
	return <-done
}

func ip(ctx context.Context, commands ...string) error {
	for _, command := range commands {
		if output, err := exec.CommandContext(ctx, "ip", strings.Fields(command)...).CombinedOutput(); err != nil {
			return fmt.Errorf("ip %s: %w: %s", command, err, output)
		}
	}
	return nil
}
