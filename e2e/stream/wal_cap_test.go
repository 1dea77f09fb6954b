package stream_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestSetupTakesOnNoUncappedShardUnlessTheFileAcceptsIt(t *testing.T) {
	t.Parallel()
	const complaint = "has no max_slot_wal_keep_size"
	server := stacktest.NewPostgres(t,
		stack.PostgresOptions{Settings: map[string]string{"max_slot_wal_keep_size": "-1"}})
	p := newPipeline(t, rig.Options{Servers: []*stack.Postgres{server}})
	requireRefused := func(shard *rig.Database) {
		for _, command := range []string{"check", "setup"} {
			require.Contains(t, p.mustFail(command), complaint)
		}
		require.False(t, rig.Value[bool](shard, `SELECT to_regnamespace($1) IS NOT NULL
			OR EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database())`, p.own()))
	}
	mustSucceed := func(command string) string {
		outcome := p.Try(command)
		require.Zero(t, outcome.Status, outcome.Output())
		return outcome.Output()
	}
	requireRefused(p.shard)
	require.Contains(t, p.Try("init", p.shard.URL).Stderr, "setup will refuse s1")

	p.Set("wal.allow_uncapped", "true")
	require.NotContains(t, mustSucceed("setup"), complaint)

	// A shard that is set up goes on, as after an upgrade.
	p.Set("wal", "")
	for _, command := range []string{"check", "setup"} {
		require.Contains(t, mustSucceed(command), complaint)
	}
	p.shard.Exec(insert("users", 1, 3))
	p.Start()
	p.RequireRight()

	added := p.AddShard(server)
	added.Exec(schemaSQL)
	requireRefused(added)
}
