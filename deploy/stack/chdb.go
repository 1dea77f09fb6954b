package stack

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// chDB is ClickHouse's own build of its engine as a shared library.
const (
	chdbVersion  = "26.7.3-stable.1"
	chdbSoftware = "chdb-" + chdbVersion
)

// installChdb returns the path of the library.
func installChdb(ctx context.Context) (string, error) {
	module := "@chdb/lib-" + fmt.Sprintf(chdbPlatform, strings.Replace(runtime.GOARCH, "amd64", "x64", 1))
	dir, err := install(ctx, chdbSoftware, func(ctx context.Context, in installation) error {
		if err := in.npm(ctx, module+"@"+chdbVersion); err != nil {
			return fmt.Errorf("%w\nor put clickhouse on PATH", err)
		}
		return nil
	})
	return filepath.Join(dir, "node_modules", module, "libchdb.so"), err
}

// serveChdb runs clickhouse-local with args in this process.
func serveChdb(library string, args []string) error {
	// Unless it is interactive, clickhouse-local aborts when a client resets its connection, as a killed one does.
	terminal, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY, 0)
	if err == nil {
		err = unix.Dup2(terminal, unix.Stdin)
	}
	if err != nil {
		return fmt.Errorf("open a terminal for clickhouse-local: %w", err)
	}
	// Only now, since the server account may be unable to reach this program's file.
	if err := becomeServerAccount(); err != nil {
		return err
	}
	handle, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return err
	}
	var (
		query       func(argc int32, argv []*byte) uintptr
		resultError func(result uintptr) string
	)
	purego.RegisterLibFunc(&query, handle, "chdb_query_cmdline")
	purego.RegisterLibFunc(&resultError, handle, "chdb_result_error")

	var argv []*byte
	for _, arg := range append([]string{"clickhouse", "--interactive"}, args...) {
		argv = append(argv, &append([]byte(arg), 0)[0])
	}
	result := query(int32(len(argv)), append(argv, nil))
	runtime.KeepAlive(argv)
	return errors.New("clickhouse-local ended: " + resultError(result))
}
