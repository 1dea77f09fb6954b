//go:build long

package assumptions_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestSettingsOfTheRoleNeitherStallNorChangeThePipeline(t *testing.T) {
	for _, version := range []string{"14", "18"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			server := stacktest.NewPostgres(t, stack.PostgresOptions{Version: version})
			r := rig.New(t, rig.Options{
				Servers: []*stack.Postgres{server}, Stores: -1, Tables: `{notes: {shard_key: tenant}}`,
				Schema:  `CREATE TABLE notes (tenant int, id int, email text, tags text[], PRIMARY KEY (tenant, id))`,
				Indexes: `{by_email: {table: notes, columns: [email], include: [id]}}`,
			})
			shard, store, control := r.Shards["s1"], r.AddStore(server), rig.NewDatabase(t, server)
			r.Set("control.url", "%q", control.URL)
			// The test's own sessions are the superuser's, whom the settings spare.
			shard.Reconnect(shard.SuperuserURL)
			store.Reconnect(store.SuperuserURL)
			settings := []string{
				"statement_timeout = 20", "lock_timeout = 1", "idle_session_timeout = 100", "wal_sender_timeout = 20",
				"idle_in_transaction_session_timeout = 1", "default_transaction_read_only = on", "array_nulls = off",
				"default_transaction_isolation = serializable", "default_transaction_deferrable = on",
				"quote_all_identifiers = on", "standard_conforming_strings = off", "search_path = ''",
				"exit_on_error = on", "synchronous_commit = off", "role = pg_monitor",
			}
			if server.Major() >= 17 {
				settings = append(settings, "transaction_timeout = 100")
			}
			for _, d := range []*rig.Database{shard, store, control} {
				d.AsSuperuser("GRANT pg_monitor TO " + d.Role)
				for _, setting := range settings {
					d.AsSuperuser(fmt.Sprintf("ALTER ROLE %s SET %s", d.Role, setting))
				}
			}
			process := r.Up()
			shard.Exec(`INSERT INTO notes SELECT i % 7, i, i, '{NULL}' FROM generate_series(1, 100000) i`)
			r.RequireRight()
			r.Must("verify")
			r.Must("status")
			require.Zero(t, process.Metric("shardstream_capture_errors_total"))
			require.Zero(t, process.Metric("shardstream_target_errors_total"))
		})
	}
}
