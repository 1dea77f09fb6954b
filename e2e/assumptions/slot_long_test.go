//go:build long

package assumptions_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// requireRefusedInOneEra starts capture on a shard that can have no slot, and lets it retry.
func requireRefusedInOneEra(r *rig.Rig, shard *rig.Database, texts ...string) {
	r.T.Helper()
	era := "SELECT era FROM shardstream_" + r.Name + ".state"
	before, process := rig.Value[int](shard, era), r.Start()
	rig.Until(r.T, "capture has retried", func() bool {
		return process.Metric("shardstream_capture_errors_total") >= 3
	})
	require.Equal(r.T, before, rig.Value[int](shard, era))
	for _, command := range []string{"check", "setup", "status"} {
		outcome := r.Try(command)
		require.NotZero(r.T, outcome.Status, command)
		for _, text := range texts {
			require.Contains(r.T, strings.Join(strings.Fields(outcome.Output()), " "), text, command)
		}
	}
}

func TestSlotLeftInAnotherDatabaseIsNamedAndKept(t *testing.T) {
	r, shard := newStallRig(t)
	r.Up().Stop()
	shard.Pool.Close()
	for _, sql := range []string{
		"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{}'",
		"CREATE DATABASE copied TEMPLATE {} OWNER " + shard.Role,
		"ALTER DATABASE {} RENAME TO former", "ALTER DATABASE copied RENAME TO {}",
	} {
		require.NoError(t, shard.Server.Exec(t.Context(), strings.ReplaceAll(sql, "{}", shard.Name)))
	}
	shard.Reconnect(shard.URL)
	drop := fmt.Sprintf("SELECT pg_drop_replication_slot('%s')", slotName(r))
	requireRefusedInOneEra(r, shard, "database former", drop)

	_, err := stacktest.Connect(t, shard.Server.DatabaseURL("former")).Exec(t.Context(), drop)
	require.NoError(t, err)
	awaitNoProblem(r)
}

func TestSlotThatCannotBeMadeStartsNoEra(t *testing.T) {
	t.Parallel()
	for cause, other := range map[string]string{"physical": "", "no free replication slot": "other"} {
		t.Run(cause, func(t *testing.T) {
			settings := map[string]string{"max_replication_slots": "1"}
			r, shard := newStallRigOn(t, stack.PostgresOptions{Settings: settings})
			r.Up().Stop()
			dropSlot(r)
			shard.Exec("SELECT pg_create_physical_replication_slot($1)", slotName(r)+other)
			requireRefusedInOneEra(r, shard, cause)
			shard.Exec("SELECT pg_drop_replication_slot($1)", slotName(r)+other)
			r.RequireRight()
		})
	}
}
