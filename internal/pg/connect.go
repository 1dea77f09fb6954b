// Package pg has what all of the pipeline's Postgres code shares: connections with fixed settings, so that every server
// prints values alike (connect.go, which is the file to read first, and session.go), helpers for queries, quoting and
// errors (sql.go), and schemas with numbered migrations (migrate.go).
package pg

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/internal/parallel"
)

const connectTimeout = 5 * time.Second

// Config parses a URL and applies the pinned settings, and then those given.
func Config(url string, settings map[string]string) (*pgxpool.Config, error) {
	cfg, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, errors.New("the Postgres URL does not parse") // the library's error may quote it
	}
	conn := cfg.ConnConfig
	// Postgres ignores case in the names of settings, so the URL may have a pinned one under another spelling.
	for pin := range pinned {
		maps.DeleteFunc(conn.RuntimeParams, func(name, _ string) bool { return strings.EqualFold(pin, name) })
	}
	maps.Copy(conn.RuntimeParams, pinned)
	maps.Copy(conn.RuntimeParams, settings)
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "shardstream"
	}
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = connectTimeout
	}
	isOtherHost := func(next *pgconn.FallbackConfig) bool { return next.Host != conn.Host || next.Port != conn.Port }
	switch {
	case conn.ValidateConnect != nil:
	case slices.ContainsFunc(conn.Fallbacks, isOtherHost):
		conn.ValidateConnect = requireWritable
	default:
		conn.ValidateConnect = requirePrimary
	}
	conn.AfterConnect = overrideDefaults
	cfg.MaxConnIdleTime = time.Minute
	cfg.PingTimeout = time.Second
	cfg.AfterConnect = func(_ context.Context, conn *pgx.Conn) error {
		registerTextArray(conn.TypeMap())
		return nil
	}
	return cfg, nil
}

// Open makes a pool that connects on demand. The URL's pool_max_conns overrides the size.
func Open(url string, size int32, settings map[string]string) (*pgxpool.Pool, error) {
	cfg, err := Config(url, settings)
	if err != nil {
		return nil, err
	}
	if !strings.Contains(url, "pool_max_conns") {
		cfg.MaxConns = size
	}
	return pgxpool.NewWithConfig(context.Background(), cfg)
}

// Close closes a pool without waiting long for a server that does not answer.
func Close(pool *pgxpool.Pool) { parallel.WaitAtMost(200*time.Millisecond, pool.Close) }

// Querier is a pool, a connection or a transaction.
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// Unreachable adds the likely fix to the error of the first query on a new pool.
func Unreachable(err error) error {
	fix := "check that the server is up, and the host and port in its URL"
	switch {
	case errors.Is(err, errPooler):
		return errPooler
	case Is(err, "28P01", "28000"):
		fix = "check the user and password in its URL, and the server's pg_hba.conf"
	case Is(err, "3D000"):
		fix = "create the database, or correct its name in the URL"
	case Is(err, "08P01"):
		fix = "if the URL leads to a pooler, connect to Postgres directly"
	}
	return fmt.Errorf("%s: %s", strings.Join(strings.Fields(err.Error()), " "), fix)
}
