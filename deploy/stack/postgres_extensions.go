package stack

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

// extensionsMajor is the version of Postgres that Debian 12 builds its extensions for. conda-forge packages neither
// pg_repack nor pg_partman, but its server loads Debian's builds.
const extensionsMajor = "15"

// addExtensions unpacks Debian's packages of pg_repack and pg_partman into an installation of Postgres. It uses the
// package sources that the system has, needs no root, and installs nothing outside the cache.
func (in installation) addExtensions(ctx context.Context) error {
	apt, err := findTool("Debian 12, whose packages of pg_repack and pg_partman the tests use", "apt-get")
	if err != nil {
		return err
	}
	const script = `set -e
		mkdir "$1/debian" && cd "$1/debian"
		"$2" download "postgresql-$3-repack" "postgresql-$3-partman"
		for package in *.deb; do dpkg-deb --extract "$package" .; done
		cp usr/lib/postgresql/$3/bin/pg_repack ../bin
		cp usr/lib/postgresql/$3/lib/*.so "$(../bin/pg_config --pkglibdir)"
		cp usr/share/postgresql/$3/extension/* "$(../bin/pg_config --sharedir)/extension"
		rm -r "$1/debian"`
	if err := in.run(ctx, "/bin/sh", "-c", script, "sh", in.dir, apt, extensionsMajor); err != nil {
		return fmt.Errorf("%w\nrun apt-get update, with Debian 12 among the package sources", err)
	}
	return nil
}

// Client prepares one of this version's client programs, such as pg_dump, psql or pg_repack, to connect to a database
// of this server as the superuser. The address is in the environment, because pg_repack takes no URL.
func (p *Postgres) Client(ctx context.Context, database, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(p.BinDir(), program), args...)
	cmd.Env = append(serverEnvironment(os.TempDir()),
		"PGHOST="+loopback, "PGPORT="+strconv.Itoa(p.folder.Ports[0]), "PGDATABASE="+database,
		"PGUSER="+superuser, "PGPASSWORD="+superuserPassword,
		// Debian's pg_repack looks for libpq in the system's folders, which need not have it.
		"LD_LIBRARY_PATH="+filepath.Join(p.BinDir(), "..", "lib"))
	return cmd
}
