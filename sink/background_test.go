package sink_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// shard sets up source a's backfill queue, as capture leaves it in the source's era.
func (r *rig) shard() *source.Shard {
	ctx := r.t.Context()
	r.Config.Shards["a"] = config.Shard{URL: stacktest.Database(r.t, stacktest.Postgres(r.t)).URL}
	shard, err := source.Open(r.Config, "a")
	require.NoError(r.t, err)
	r.t.Cleanup(shard.Close)
	migration, err := shard.Schema.Pending(ctx, shard)
	require.NoError(r.t, err)
	_, err = shard.Exec(ctx, migration)
	require.NoError(r.t, err)
	_, err = shard.Exec(ctx, shard.Schema.SQL(`INSERT INTO {schema}.state (shard, era) VALUES ('a', $1)`), r.a.Era)
	require.NoError(r.t, err)
	_, err = shard.Exec(ctx, shard.Schema.SQL(`INSERT INTO {schema}.tables (name, shape) VALUES ($1, '{}')`),
		orders.Name)
	require.NoError(r.t, err)
	return shard
}

func TestAViewThatIsNotCompleteAsksItsShardForOneBackfill(t *testing.T) {
	r := newRig(t, 2)
	r.addView("second")
	shard, consumer := r.shard(), r.Consumer(r.target)
	consumer.Shards = source.Shards{"a": shard}
	r.Write(r.b.Progress(), r.a.Progress(), r.a.Progress())
	r.background(consumer.Run)

	var queue []source.Backfill
	require.Eventually(t, func() bool {
		queue, _ = shard.OpenBackfills(t.Context())
		return len(queue) > 0
	}, timeout, poll)
	require.Len(t, queue, 1)
	require.Equal(t, schema.Scope{Table: orders.Name, IfMissing: true}, queue[0].Scope)

	r.Write(r.a.Backfill(queue[0].ID, queue[0].Scope, order(1, 1))...)
	require.Eventually(t, func() bool { return r.complete(r.view) }, timeout, poll)
	r.expect(order(1, 1))
}
