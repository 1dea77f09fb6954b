// Package pg has what all of the pipeline's Postgres code shares: connections with fixed settings, so that every server
// prints values alike (connect.go, which is the file to read first), helpers for queries, quoting and errors (sql.go),
// and schemas with numbered migrations (migrate.go).
package pg

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/internal/parallel"
)

// pinned overrides settings of the server, the database or the role. The stream and a backfill must print a value as
// the same bytes, and timeouts that are meant for the application must not end the pipeline's work.
var pinned = map[string]string{
	"client_encoding":             "UTF8",
	"DateStyle":                   "ISO, MDY",
	"IntervalStyle":               "postgres",
	"TimeZone":                    "UTC",
	"extra_float_digits":          "3",
	"bytea_output":                "hex",
	"lc_monetary":                 "C",
	"standard_conforming_strings": "on",
	"search_path":                 "pg_catalog",
	// A query that row-level security would filter must fail. Otherwise a backfill would sweep the hidden rows from
	// targets.
	"row_security":                  "off",
	"default_transaction_isolation": "read committed",
	"statement_timeout":             "0",
	"idle_session_timeout":          "0",
	// A frozen process must not keep its locks.
	"idle_in_transaction_session_timeout": "10s",
	"jit":                                 "off",
}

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
	if conn.ValidateConnect == nil {
		conn.ValidateConnect = requirePrimary
	}
	cfg.MaxConnIdleTime = time.Minute
	cfg.PingTimeout = time.Second
	cfg.AfterConnect = func(_ context.Context, conn *pgx.Conn) error {
		registerTextArray(conn.TypeMap())
		return nil
	}
	return cfg, nil
}

// requirePrimary rejects a standby. pgx then tries the URL's next host, so a URL with several hosts follows a failover.
func requirePrimary(_ context.Context, conn *pgconn.PgConn) error {
	if conn.ParameterStatus("in_hot_standby") == "on" {
		return errors.New("the server is a standby: list the primary in the URL")
	}
	return nil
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
	case Is(err, "28P01", "28000"):
		fix = "check the user and password in its URL, and the server's pg_hba.conf"
	case Is(err, "3D000"):
		fix = "create the database, or correct its name in the URL"
	case Is(err, "08P01"):
		fix = "if the URL leads to a pooler, connect to Postgres directly"
	}
	return fmt.Errorf("%s: %s", strings.Join(strings.Fields(err.Error()), " "), fix)
}
