//go:build long

package upgrade_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// The release gave every table REPLICA IDENTITY FULL, whatever else published it, and kept no record of what it found.
func TestUpdatesThatTheReleaseMadeFailWorkAgain(t *testing.T) {
	released, today := buildReleased(t), buildCurrent(t)
	server := stacktest.Postgres(t)
	if server.Major() < 15 {
		server = stacktest.NewPostgres(t, stack.PostgresOptions{Version: "15"})
	}
	for _, step := range []string{"run", "teardown"} {
		t.Run("after "+step, func(t *testing.T) {
			r := rig.New(t, rig.Options{
				Servers: []*stack.Postgres{server}, Stores: 1,
				// No identity of narrow has its shard key and suits the column list.
				Schema: `CREATE TABLE plain (tenant int, id int, n int, PRIMARY KEY (tenant, id));
					CREATE TABLE listed (LIKE plain INCLUDING ALL);
					CREATE TABLE narrow (LIKE plain, PRIMARY KEY (id));
					CREATE TABLE parted (LIKE plain INCLUDING ALL) PARTITION BY HASH (id);
					CREATE TABLE part PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0);
					CREATE PUBLICATION lists FOR TABLE listed (tenant, id), narrow (id), part (tenant, id)`,
				Tables: `{plain: {shard_key: tenant}, listed: {shard_key: tenant}, narrow: {shard_key: tenant},
					parted: {shard_key: tenant}}`,
				Indexes: `{by_n: {table: listed, columns: [n]}}`,
			})
			shard := r.Shards["s1"]
			failing := func() (tables []string) {
				for _, table := range []string{"plain", "listed", "narrow", "part"} {
					if _, err := shard.Pool.Exec(t.Context(), "UPDATE "+table+" SET n = n + 1"); err != nil {
						tables = append(tables, table)
					}
				}
				return tables
			}
			shard.Exec(`INSERT INTO listed VALUES (1, 1, 1)`)
			r.Binary = released.shardstream
			r.Up().Stop()
			require.Equal(t, []string{"listed", "narrow", "part"}, failing())

			r.Binary = today.shardstream
			if step == "run" {
				process := r.Start()
				rig.Until(t, "updates work", func() bool { return failing() == nil })
				r.Must("wait", "--table", "listed")
				process.Stop()
			}
			require.Contains(t, r.Try("teardown", "--yes").Output(), "public.plain: REPLICA IDENTITY FULL stays")
			require.Empty(t, failing())
		})
	}
}
