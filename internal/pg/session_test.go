package pg_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/pg"
)

func TestMain(m *testing.M) { stacktest.Main(m) }

func open(t *testing.T, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pg.Open(url, 1, nil)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func value(t *testing.T, db pg.Querier, sql string, args ...any) string {
	t.Helper()
	text, err := pg.Value[string](t.Context(), db, sql, args...)
	require.NoError(t, err)
	return text
}

func TestSettingsOfTheRoleDoNotReachASession(t *testing.T) {
	server := stacktest.Postgres(t)
	db := stacktest.Database(t, server)
	hostile := map[string]string{
		"statement_timeout": "1h", "lock_timeout": "1h", "idle_session_timeout": "1h",
		"idle_in_transaction_session_timeout": "1h", "default_transaction_isolation": "serializable",
		"default_transaction_read_only": "on", "default_transaction_deferrable": "on", "synchronous_commit": "off",
		"search_path": "public", "row_security": "on", "quote_all_identifiers": "on", "array_nulls": "off",
		"standard_conforming_strings": "off", "xmloption": "document", "bytea_output": "escape",
		"extra_float_digits": "-3", "transform_null_equals": "on", "exit_on_error": "on", "lc_monetary": "POSIX",
		"gin_fuzzy_search_limit": "1", "enable_tidscan": "off", "enable_indexscan": "off", "enable_nestloop": "off",
		"client_min_messages": "debug5",
	}
	if server.Major() >= 17 {
		hostile["transaction_timeout"] = "1h"
	}
	const show = `SELECT current_setting($1)`
	before, wanted := open(t, db.URL), map[string]string{}
	for name, setting := range hostile {
		wanted[name] = value(t, before, show, name)
		require.NoError(t, server.Exec(t.Context(), fmt.Sprintf("ALTER ROLE %s SET %s = '%s'", db.Role, name, setting)))
	}
	after := open(t, db.URL)
	for name := range hostile {
		assert.Equal(t, wanted[name], value(t, after, show, name), name)
	}
	require.NoError(t, pg.Exec(t.Context(), after, `CREATE TABLE public.written ()`))
}

func TestReadOnlyHostIsPassedOverWhenTheURLAsksForAChoice(t *testing.T) {
	server := stacktest.Postgres(t)
	db := stacktest.Database(t, server)
	require.NoError(t, server.Exec(t.Context(), "ALTER DATABASE "+db.Name+" SET default_transaction_read_only = on"))
	second := stacktest.NewProxy(t, server.Addr())
	urls := []string{
		db.URL + "&target_session_attrs=read-write",
		strings.Replace(db.URL, server.Addr(), server.Addr()+","+second.Addr(), 1),
	}
	var pools []*pgxpool.Pool
	for _, url := range urls {
		pools = append(pools, open(t, url))
		require.Regexp(t, "read.only", pools[len(pools)-1].Ping(t.Context()))
	}
	require.NoError(t, server.Exec(t.Context(), "ALTER DATABASE "+db.Name+" RESET default_transaction_read_only"))
	for _, pool := range pools {
		require.Equal(t, "off", value(t, pool, "SHOW transaction_read_only"))
	}
}

func TestDefaultRoleIsKeptOnlyIfItCanDoTheWork(t *testing.T) {
	server := stacktest.Postgres(t)
	db := stacktest.Database(t, server)
	other := db.Role + "_other"
	admin := stacktest.Connect(t, db.SuperuserURL)
	roleAfter := func(sql string) string {
		require.NoError(t, pg.Exec(t.Context(), admin,
			strings.NewReplacer("{own}", db.Role, "{other}", other, "{db}", db.Name).Replace(sql)))
		return value(t, open(t, db.URL), "SELECT current_user::text")
	}
	require.Equal(t, db.Role,
		roleAfter(`CREATE ROLE {other}; GRANT {other} TO {own}; ALTER ROLE {own} SET role = {other}`))
	require.Equal(t, other, roleAfter(`GRANT CREATE ON DATABASE {db} TO {other}`))
	require.Equal(t, db.Role, roleAfter(`CREATE SCHEMA shardstream_shop AUTHORIZATION {own}`))
	require.Equal(t, other, roleAfter(`ALTER SCHEMA shardstream_shop OWNER TO {other}`))
}
