package stack_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
)

const ownerEnv = "STACK_TEST_OWNER"

// ownFrozenServer is the process that the test kills.
func ownFrozenServer() {
	ctx := context.Background()
	s, err := stack.Temporary()
	if err != nil {
		log.Fatal(err)
	}
	server, err := s.StartPostgres(ctx, "postgres", stack.PostgresOptions{})
	if err != nil {
		log.Fatal(err)
	}
	conn, err := pgx.Connect(ctx, server.URL())
	if err := errors.Join(err, server.Freeze()); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d %d %q\n", server.PID(), conn.PgConn().PID(), s.Dir())
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

func TestFrozenServerEndsWithItsKilledOwner(t *testing.T) {
	owner := exec.Command(os.Args[0])
	owner.Env = append(os.Environ(), ownerEnv+"=1")
	owner.Stderr = os.Stderr
	owner.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err := owner.StdinPipe()
	require.NoError(t, err)
	output, err := owner.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, owner.Start())
	var postmaster, backend int
	var dir string
	_, err = fmt.Fscanf(output, "%d %d %q", &postmaster, &backend, &dir)
	require.NoError(t, err)
	require.True(t, stack.ProcessExists(backend))

	require.NoError(t, syscall.Kill(-owner.Process.Pid, syscall.SIGKILL))
	require.Error(t, owner.Wait())

	require.Eventually(t, func() bool {
		_, err := os.Stat(dir)
		return errors.Is(err, os.ErrNotExist) && !stack.ProcessExists(postmaster) && !stack.ProcessExists(backend)
	}, 20*time.Second, 20*time.Millisecond)
}
