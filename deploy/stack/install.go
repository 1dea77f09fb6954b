package stack

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// installation is a folder of the cache that is being filled.
type installation struct {
	dir  string
	lock *os.File
}

// install returns the cache folder called name, and fills it first if no
// earlier call got to the end. A marker written last tells which: conda
// environments cannot be built elsewhere and renamed into place.
func install(ctx context.Context, name string, fill func(context.Context, installation) error) (string, error) {
	servers, err := cacheFolder("servers")
	if err != nil {
		return "", err
	}
	dir := filepath.Join(servers, name)
	held, err := lock(ctx, dir+".lock")
	if err != nil {
		return "", err
	}
	defer held.Close()

	marker := filepath.Join(dir, ".installed")
	if _, err := os.Stat(marker); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	defer showProgress("Installing " + name + " into " + servers)()
	if err := fill(ctx, installation{dir: dir, lock: held}); err != nil {
		return "", fmt.Errorf("install %s: %w", name, err)
	}
	return dir, os.WriteFile(marker, nil, 0o644)
}

// run runs an installer. It inherits the lock, so one that outlives a killed
// caller finishes before the next begins.
func (in installation) run(ctx context.Context, installer string, args ...string) error {
	cmd := exec.CommandContext(ctx, "/bin/sh",
		append([]string{"-c", `umask 022 && exec "$0" "$@"`, installer}, args...)...)
	cmd.Dir = filepath.Dir(in.dir)
	cmd.ExtraFiles = []*os.File{in.lock}
	cmd.WaitDelay = time.Second
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(installer), err, lastLines(output))
	}
	return nil
}

func (in installation) conda(ctx context.Context, spec string) error {
	conda, err := findTool("micromamba (brew install micromamba, or its release binary)", "micromamba", "mamba",
		"conda")
	if err != nil {
		return err
	}
	return in.run(ctx, conda, "create", "--yes", "--quiet", "--prefix", in.dir, "--override-channels", "--channel",
		"conda-forge", spec)
}

func (in installation) npm(ctx context.Context, packages ...string) error {
	npm, err := findTool("npm (apt install npm, or brew install node)", "npm")
	if err != nil {
		return err
	}
	flags := []string{"install", "--prefix", in.dir, "--no-save", "--no-audit", "--no-fund", "--ignore-scripts"}
	return in.run(ctx, npm, append(flags, packages...)...)
}

// maven runs a goal of the dependency plugin.
func (in installation) maven(ctx context.Context, goal string, args ...string) error {
	mvn, err := findTool("Maven (apt install maven, or brew install maven)", "mvn")
	if err != nil {
		return err
	}
	goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:" + goal
	return in.run(ctx, mvn, append([]string{"--batch-mode", "--quiet", goal}, args...)...)
}

// findTool returns the first of the programs that is on PATH.
func findTool(whatToInstall string, programs ...string) (string, error) {
	for _, program := range programs {
		if path, err := exec.LookPath(program); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("no %s on PATH\ninstall %s", strings.Join(programs, " or "), whatToInstall)
}

// showProgress spins on a terminal and prints one line elsewhere.
func showProgress(description string) (finish func()) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		fmt.Fprintln(os.Stderr, description)
		return func() {}
	}
	spinner := progressbar.NewOptions(-1,
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetDescription(description),
		progressbar.OptionSpinnerType(14),
		progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionOnCompletion(func() { fmt.Fprintln(os.Stderr) }),
	)
	return func() { _ = spinner.Finish() }
}
