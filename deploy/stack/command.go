package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// run runs a command to its end and puts the last of its output in any error.
func run(cmd *exec.Cmd) error {
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, lastLines(output))
	}
	return nil
}

// runAsServerAccount runs one of a server's own tools in dir.
func runAsServerAccount(ctx context.Context, dir, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	cmd.Env = serverEnvironment(dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: serverAccount()}
	err := run(cmd)
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w\nset SHARDSTREAM_CACHE to a folder that every user can reach", err)
	}
	return err
}

// serverEnvironment leaves out the caller's PGPORT, JAVA_OPTS and the like.
func serverEnvironment(home string) []string {
	return []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "TZ=UTC", "LANG=" + utf8Locale}
}

// copyFolder keeps owners and modes, which Postgres checks.
func copyFolder(ctx context.Context, from, to string) error {
	return run(exec.CommandContext(ctx, "cp", "-Rp", from, to))
}

func lastLines(output []byte) string {
	const limit = 25
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	return strings.Join(lines[max(0, len(lines)-limit):], "\n")
}
