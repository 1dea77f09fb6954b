//go:build long

package stream_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestALeaderThatMovesStepsNothingBack(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{Kafka: stacktest.NewKafka(t, stack.KafkaOptions{Brokers: 3})})
	p.shard.Exec(insert("users", 1, 8))
	p.Up()
	finish, kafka := p.count(), p.broker()
	leader := func() int {
		kafka.Close() // forgets the leaders that it knows
		partitions, err := kafka.Partitions(t.Context(), kafka.Changes)
		if err != nil {
			return 0
		}
		return partitions[0].Leader.ID
	}
	old := leader()
	require.NoError(t, p.Kafka.Brokers[old-1].Stop(withTimeout(t)))
	rig.Until(t, "another broker leads", func() bool {
		now := leader()
		return now > 0 && now != old
	})
	finish()
	require.Equal(t, 1, p.era())
}
