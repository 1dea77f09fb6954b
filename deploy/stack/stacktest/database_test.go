package stacktest

import (
	"context"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) { Main(m) }

func TestDatabaseIsDroppedWithItsRoleAndAStreamingSlot(t *testing.T) {
	server := Postgres(t)
	var db DB
	var stream *pgconn.PgConn
	require.True(t, t.Run("use", func(t *testing.T) {
		db = Database(t, server, Encoding("LATIN1"))
		var superuser, encoding string
		const settings = "SELECT current_setting('is_superuser'), current_setting('server_encoding')"
		require.NoError(t, Connect(t, db.URL).QueryRow(t.Context(), settings).Scan(&superuser, &encoding))
		require.Equal(t, []string{"off", "LATIN1"}, []string{superuser, encoding})

		var err error
		stream, err = pgconn.Connect(t.Context(), db.URL+"&replication=database")
		require.NoError(t, err)
		_, err = pglogrepl.CreateReplicationSlot(t.Context(), stream, db.Name, "pgoutput",
			pglogrepl.CreateReplicationSlotOptions{})
		require.NoError(t, err)
		require.NoError(t,
			pglogrepl.StartReplication(t.Context(), stream, db.Name, 0, pglogrepl.StartReplicationOptions{
				PluginArgs: []string{"proto_version '1'", "publication_names 'none'"},
			}))
	}))
	defer stream.Close(context.Background())

	var left int
	require.NoError(t, Connect(t, server.URL()).QueryRow(t.Context(), `SELECT
		(SELECT count(*) FROM pg_database WHERE datname = $1) +
		(SELECT count(*) FROM pg_replication_slots WHERE slot_name = $1) +
		(SELECT count(*) FROM pg_roles WHERE rolname = $2)`, db.Name, db.Role).Scan(&left))
	require.Zero(t, left)
}
