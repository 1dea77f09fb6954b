package stacktest

import (
	"crypto/rand"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
)

// NewSecurity makes an authority and a login for the secured servers.
func NewSecurity() stack.Security {
	return stack.Security{Authority: stack.NewAuthority(), User: "pipeline", Password: rand.Text()}
}

// NewSecureKafka starts a broker that is removed when the test ends.
func NewSecureKafka(t testing.TB, security stack.Security) *stack.SecureKafka {
	t.Helper()
	kafka, err := testStack(t).StartSecureKafka(t.Context(), Name("kafka"), security)
	require.NoError(t, err)
	removeAfter(t, kafka.Brokers[0])
	return kafka
}

// NewSecureSearch starts a node that is removed when the test ends.
func NewSecureSearch(t testing.TB, security stack.Security, role string) *stack.Server {
	t.Helper()
	search, err := testStack(t).StartSecureSearch(t.Context(), Name("search"), security, role)
	require.NoError(t, err)
	removeAfter(t, search)
	return search
}

// NewSecureClickHouse starts a server that is removed when the test ends.
func NewSecureClickHouse(t testing.TB, security stack.Security, grants []string) *stack.ClickHouse {
	t.Helper()
	clickHouse, err := testStack(t).StartSecureClickHouse(t.Context(), Name("clickhouse"), security, grants)
	require.NoError(t, err)
	removeAfter(t, clickHouse.Server)
	return clickHouse
}

// NewPgBouncer starts a pooler that is removed when the test ends, and gives the URL of the database through it.
func NewPgBouncer(t testing.TB, server *stack.Postgres, db DB, settings map[string]string) string {
	t.Helper()
	pooler, err := server.StartPgBouncer(t.Context(), Name("pgbouncer"), db.Role, db.Password, settings)
	require.NoError(t, err)
	removeAfter(t, pooler)
	return "postgres://" + db.Role + ":" + db.Password + "@" + pooler.Addr() + "/" + db.Name + "?sslmode=disable"
}
