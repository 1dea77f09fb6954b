package stack

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// PostgresOptions apply when a server is created.
type PostgresOptions struct {
	// Version is a major version, such as "15". By default it is SHARDSTREAM_POSTGRES_VERSION, or the latest.
	Version string
	// Extensions makes pg_repack and pg_partman available. The server is then Postgres 15, whatever Version says.
	Extensions bool
	// Durable turns on fsync and full-page writes, as in production. Without
	// it, data still survives Kill, but not a crash of the machine.
	Durable bool
	// Settings are added to postgresql.conf, so ALTER SYSTEM overrides them.
	Settings map[string]string
	// Locales, such as ja_JP, are compiled for the server. Its settings name them with .UTF-8 at the end.
	Locales []string
}

// Postgres is a PostgreSQL server that is ready for logical replication.
type Postgres struct {
	*Server
	stack    *Stack
	build    postgresBuild
	settings map[string]string
}

// StartPostgres starts the named server, installing and creating it if needed.
func (s *Stack) StartPostgres(ctx context.Context, name string, options PostgresOptions) (*Postgres, error) {
	build, err := installPostgres(ctx, options)
	if err != nil {
		return nil, err
	}
	if build.env, err = installLocales(ctx, options.Locales); err != nil {
		return nil, err
	}
	settings := overlay(map[string]string{
		"listen_addresses":          loopback,
		"unix_socket_directories":   "",
		"wal_level":                 "logical",
		"max_connections":           "400",
		"max_replication_slots":     "100",
		"max_wal_senders":           "100",
		"max_prepared_transactions": "100",
		"max_wal_size":              "4GB",
		"max_slot_wal_keep_size":    "20GB",
		"fsync":                     strconv.FormatBool(options.Durable),
		"full_page_writes":          strconv.FormatBool(options.Durable),
		"timezone":                  "UTC",
		"log_line_prefix":           "%m [%p] %q%u@%d ",
	}, options.Settings)
	return s.startPostgres(ctx, name, build, settings, func(f folder) error {
		return copyFolder(ctx, build.template, f.work("data"))
	})
}

func (s *Stack) startPostgres(
	ctx context.Context, name string, build postgresBuild, settings map[string]string, createData func(folder) error,
) (*Postgres, error) {
	f, err := s.createOnce(name, build.name, 1, func(f folder) error {
		if err := createData(f); err != nil {
			return err
		}
		return writeSettings(f.work("data", "postgresql.conf"), settings, func(name, value string) string {
			return name + " = '" + strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(value) + "'"
		})
	})
	if err != nil {
		return nil, err
	}
	p := &Postgres{stack: s, build: build, settings: settings}
	p.Server = &Server{
		folder: f,
		argv: []string{
			filepath.Join(build.bin, "postgres"), "-D", f.work("data"), "-p", strconv.Itoa(f.Ports[0]),
		},
		env:          build.env,
		unprivileged: true,
		stopSignal:   syscall.SIGINT,  // fast shutdown
		abortSignal:  syscall.SIGQUIT, // frees shared memory
		staleFile:    f.work("data", "postmaster.pid"),
		probe:        func(ctx context.Context) error { return p.Exec(ctx, "SELECT 1") },
	}
	return p, p.Start(ctx)
}

// URL connects to the postgres database as the superuser.
func (p *Postgres) URL() string { return p.URLFor(superuser, superuserPassword, "postgres") }

// DatabaseURL connects to another database as the superuser.
func (p *Postgres) DatabaseURL(database string) string {
	return p.URLFor(superuser, superuserPassword, database)
}

// URLFor connects to a database as a role.
func (p *Postgres) URLFor(role, password, database string) string {
	u := url.URL{
		Scheme: "postgres", User: url.UserPassword(role, password), Host: p.Addr(), Path: "/" + database,
		RawQuery: "sslmode=disable",
	}
	return u.String()
}

// DataDir is the server's data directory.
func (p *Postgres) DataDir() string { return p.folder.work("data") }

// BinDir holds psql, pg_recvlogical and the other programs of this version.
func (p *Postgres) BinDir() string { return p.build.bin }

// Major is the major version, such as 18.
func (p *Postgres) Major() int { return p.build.major }

// Exec runs SQL in the postgres database as the superuser, on a connection of its own.
func (p *Postgres) Exec(ctx context.Context, sql string, args ...any) error {
	conn, err := pgx.Connect(ctx, p.URL())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql, args...)
	return err
}

// SaveData copies the data directory of a stopped server, slots included.
func (p *Postgres) SaveData(ctx context.Context, label string) error {
	return p.replaceFolder(ctx, p.DataDir(), p.folder.work("saved-"+label))
}

// RestoreData puts back what SaveData copied. The server must be stopped.
func (p *Postgres) RestoreData(ctx context.Context, label string) error {
	return p.replaceFolder(ctx, p.folder.work("saved-"+label), p.DataDir())
}

func (p *Postgres) replaceFolder(ctx context.Context, from, to string) error {
	if p.PID() != 0 {
		return fmt.Errorf("%s is running: stop it before copying its data", p.Name())
	}
	if _, err := os.Stat(from); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(to), copyFolder(ctx, from, to))
}
