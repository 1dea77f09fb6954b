package stack

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// The libraries that the manual's scripts use, and their type checkers.
var (
	pythonPackages = []string{"psycopg[binary]==3.3.11", "psycopg-pool==3.3.4", "mypy==2.5.0"}
	nodePackages   = []string{"pg@8.23.1", "@types/pg@8.23.1", "@types/node@20.19.0", "typescript@7.1.2"}
)

// Scripts is a folder with copies of Python and Node scripts, in which they find each other and their libraries.
type Scripts struct {
	Dir string
	// Bin has the python3 that has the libraries.
	Bin string
}

// CopyScripts fills a folder with the files of some others, and installs the libraries into the cache.
func CopyScripts(ctx context.Context, dir string, folders ...string) (Scripts, error) {
	python, errPython := install(ctx, versioned("python-libraries", pythonPackages), installPythonPackages)
	node, errNode := install(ctx, versioned("node-libraries", nodePackages), installNodePackages)
	err := errors.Join(errPython, errNode)
	for _, folder := range folders {
		err = errors.Join(err, os.CopyFS(dir, os.DirFS(folder)))
	}
	if err == nil {
		err = os.Symlink(filepath.Join(node, "node_modules"), filepath.Join(dir, "node_modules"))
	}
	return Scripts{Dir: dir, Bin: filepath.Join(python, "bin")}, err
}

// versioned gives a folder of the cache a name that changes with its packages.
func versioned(name string, packages []string) string {
	return fmt.Sprintf("%s-%08x", name, crc32.ChecksumIEEE([]byte(strings.Join(packages, " "))))
}

func installPythonPackages(ctx context.Context, in installation) error {
	python, err := findTool("Python 3.10 or later (apt install python3-venv, or brew install python)", "python3")
	if err != nil {
		return err
	}
	if err := in.run(ctx, python, "-m", "venv", in.dir); err != nil {
		return err
	}
	pip := filepath.Join(in.dir, "bin", "pip")
	return in.run(ctx, pip, append([]string{"install", "--quiet"}, pythonPackages...)...)
}

func installNodePackages(ctx context.Context, in installation) error {
	return in.npm(ctx, nodePackages...)
}

// TypeCheck runs mypy and tsc on the scripts in some folders.
func TypeCheck(ctx context.Context, folders ...string) error {
	dir, err := os.MkdirTemp("", "shardstream-scripts")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	scripts, err := CopyScripts(ctx, dir, folders...)
	if err != nil {
		return err
	}
	check := func(pattern, program string, flags ...string) error {
		files, _ := filepath.Glob(filepath.Join(dir, pattern)) // the pattern is valid
		command := exec.CommandContext(ctx, program, append(flags, files...)...)
		command.Dir = dir
		return run(command)
	}
	return errors.Join(
		check("*.py", filepath.Join(scripts.Bin, "mypy"), "--strict"),
		check("*.mjs", filepath.Join(dir, "node_modules", ".bin", "tsc"), "--noEmit", "--allowJs", "--checkJs",
			"--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2023", "--types", "node"))
}
