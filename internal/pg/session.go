package pg

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/precondition"
)

// pinned overrides settings of the server, the database or the role, from a connection's first message on.
var pinned = map[string]string{
	// The stream and a backfill must print a value as the same bytes, and a replica must read those back.
	"client_encoding":    "UTF8",
	"DateStyle":          "ISO, MDY",
	"IntervalStyle":      "postgres",
	"TimeZone":           "UTC",
	"extra_float_digits": "3",
	"bytea_output":       "hex",
	"array_nulls":        "on",
	"xmloption":          "content",

	// A statement must mean the same on every server.
	"standard_conforming_strings": "on",
	"search_path":                 "pg_catalog",
	"quote_all_identifiers":       "off",
	"transform_null_equals":       "off",
	"gin_fuzzy_search_limit":      "0",
	// A query that row-level security would filter must fail. Otherwise a backfill would sweep the hidden rows from
	// targets.
	"row_security":                   "off",
	"default_transaction_isolation":  "read committed",
	"default_transaction_deferrable": "off",

	// Limits that are meant for the application must not end the pipeline's work.
	"statement_timeout":    "0",
	"lock_timeout":         "0",
	"idle_session_timeout": "0",
	"exit_on_error":        "off",
	// A frozen process must not keep its locks.
	"idle_in_transaction_session_timeout": "10s",

	// Without these plans, each chunk of a backfill and each read by key would scan its whole table.
	"enable_tidscan":      "on",
	"enable_indexscan":    "on",
	"enable_nestloop":     "on",
	"jit":                 "off",
	"client_min_messages": "notice",
}

// overrideSQL overrides the settings that cannot be among the pinned ones. It changes nothing and returns no row if
// the pinned ones did not arrive, since the session may then be one that a pooler shares with the application.
//
// The session's default for lc_monetary says what money means, so it must stay readable. The default for read-only
// transactions has to reach the choice among a URL's hosts. A synchronous_commit that is stricter than off is the
// operator's choice. So is a default role, unless it lacks rights to the pipeline's objects that the login has.
const overrideSQL = `
SELECT set_config('lc_monetary', 'C', false), set_config('default_transaction_read_only', 'off', false),
	CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', false) END,
	CASE WHEN current_setting('transaction_timeout', true) IS NOT NULL
		THEN set_config('transaction_timeout', '0', false) END,
	current_user <> session_user
WHERE current_setting('row_security') = 'off'`

const dropWeakRoleSQL = `
SELECT set_config('role', 'none', false) WHERE coalesce(
	(SELECT bool_or(pg_has_role(session_user, nspowner, 'USAGE') AND NOT pg_has_role(nspowner, 'USAGE'))
	 FROM pg_namespace WHERE starts_with(nspname, 'shardstream_')),
	has_database_privilege(session_user, current_database(), 'CREATE')
		AND NOT has_database_privilege(current_database(), 'CREATE'))`

// transactionTimeoutSince is the first major version with transaction_timeout. An older one refuses a connection that
// names it.
const transactionTimeoutSince = 17

var errPooler = precondition.DirectConnection.Failed("its connections lose their settings on the way",
	"connect to Postgres directly, not through a pooler")

// overrideDefaults completes the settings of a new connection.
func overrideDefaults(ctx context.Context, conn *pgconn.PgConn) error {
	sql := overrideSQL
	if majorVersion(conn) >= transactionTimeoutSince {
		sql = "SET LOCAL transaction_timeout = 0;" + sql // the timeout applies to this very statement
	}
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil {
		return err
	}
	rows := results[len(results)-1].Rows
	if len(rows) == 0 {
		return errPooler
	}
	if hasDefaultRole := rows[0][len(rows[0])-1]; string(hasDefaultRole) == "t" {
		return conn.Exec(ctx, dropWeakRoleSQL).Close()
	}
	return nil
}

// majorVersion reads the number at the start of a version such as "17.2 (Debian)" or "18beta1", or else returns 0.
func majorVersion(conn *pgconn.PgConn) int {
	version := conn.ParameterStatus("server_version")
	major, _ := strconv.Atoi(strings.TrimSuffix(version, strings.TrimLeft(version, "0123456789")))
	return major
}

// requirePrimary rejects a standby. pgx then tries the URL's next host, so a URL with several hosts follows a failover.
func requirePrimary(_ context.Context, conn *pgconn.PgConn) error {
	if conn.ParameterStatus("in_hot_standby") == "on" {
		return errors.New("the server is a standby: list the primary in the URL")
	}
	return nil
}

// requireWritable is requirePrimary for a URL with several hosts. It also rejects a host that is read-only by default,
// since that is how a former primary is kept from taking writes.
func requireWritable(ctx context.Context, conn *pgconn.PgConn) error {
	if err := requirePrimary(ctx, conn); err != nil || conn.ParameterStatus("default_transaction_read_only") != "on" {
		return err
	}
	return errors.New("the server is read-only: turn default_transaction_read_only off if it is the primary")
}
