package production_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestCheckAddsUpWhatEachServerNeeds(t *testing.T) {
	t.Parallel()
	small := stacktest.NewPostgres(t, stack.PostgresOptions{Settings: map[string]string{
		"max_wal_senders": "4", "max_replication_slots": "3", "max_connections": "40",
	}})
	r := rig.New(t, rig.Options{Servers: append(slices.Repeat([]*stack.Postgres{small}, 3), nil), Stores: -1})
	r.AddStore(small)
	r.Shards["s2"].Exec(`SELECT pg_create_logical_replication_slot('another_program', 'pgoutput')`)

	outcome := r.Try("check")
	require.Equal(t, 1, outcome.Status, outcome.Output())
	const server = "shard s1: on the server of shard s1, shard s2 and 3 more, "
	require.Contains(t, outcome.Stdout, "PROBLEM  "+server+"the pipeline needs 3 replication slots and others use 1, "+
		"of the 3 that the server allows: raise max_replication_slots to at least 5")
	require.Regexp(t, "warning  "+server+"the pipeline needs 3 walsenders .* pg_basebackup: "+
		"raise max_wal_senders to at least 5", outcome.Stdout)
	require.Regexp(t, "warning  "+server+"at a peak the pipeline needs 43 connections .* of the 37 .*: "+
		"raise max_connections", outcome.Stdout)
	require.Regexp(t, `shard s4 +1 \+ \d+ of 100 `, outcome.Stdout)

	// The pipeline's own slots are not counted twice.
	r.Shards["s2"].Exec(`SELECT pg_drop_replication_slot('another_program')`)
	r.Must("setup")
	require.Regexp(t, `and 3 more +3 \+ 0 of 4 +3 \+ 0 of 3 `, r.Must("check"))
}
