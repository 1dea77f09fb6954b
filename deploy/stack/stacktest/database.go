package stacktest

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
)

// DB is a database whose owner has what managed Postgres grants: LOGIN and
// REPLICATION, but no superuser.
type DB struct {
	Name         string
	Role         string
	Password     string
	URL          string // as Role
	SuperuserURL string
}

// DatabaseOption is a clause of CREATE DATABASE.
type DatabaseOption string

// Encoding selects an encoding other than UTF8, such as LATIN1 or SQL_ASCII.
func Encoding(name string) DatabaseOption {
	return DatabaseOption("TEMPLATE template0 LOCALE 'C' ENCODING '" + name + "'")
}

// Database creates a database and its owner, and drops them with the
// database's slots when the test ends.
func Database(t testing.TB, server *stack.Postgres, options ...DatabaseOption) DB {
	t.Helper()
	name := Name("db")
	db := DB{Name: name, Role: name + "_owner", Password: rand.Text(), SuperuserURL: server.DatabaseURL(name)}
	db.URL = server.URLFor(db.Role, db.Password, name)

	create := fmt.Sprintf("CREATE DATABASE %s OWNER %s", name, db.Role)
	for _, option := range options {
		create += " " + string(option)
	}
	require.NoError(t,
		server.Exec(t.Context(), fmt.Sprintf("CREATE ROLE %s LOGIN REPLICATION PASSWORD '%s'", db.Role, db.Password)))
	require.NoError(t, server.Exec(t.Context(), create))

	// A private server is about to be removed, and its test may have left it in any state.
	if server.Name() == sharedPostgresName {
		t.Cleanup(func() { assert.NoError(t, db.drop(server), "drop %s", name) })
	}
	return db
}

// drop retries, since a terminated walsender takes a moment to release its slot.
func (db DB) drop(server *stack.Postgres) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		return struct{}{}, db.tryDrop(ctx, server)
	}, backoff.WithBackOff(backoff.NewConstantBackOff(20*time.Millisecond)), backoff.WithMaxElapsedTime(30*time.Second))
	return err
}

func (db DB) tryDrop(ctx context.Context, server *stack.Postgres) error {
	conn, err := pgx.Connect(ctx, server.URL())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, sql := range []string{
		"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '" + db.Name + "'",
		"DROP DATABASE IF EXISTS " + db.Name + " WITH (FORCE)", // and its idle slots with it
		"DROP OWNED BY " + db.Role,
		"DROP ROLE " + db.Role,
	} {
		if _, err := conn.Exec(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}

// Connect opens a connection that is closed when the test ends.
func Connect(t testing.TB, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}
