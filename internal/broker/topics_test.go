package broker

import (
	"context"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/schema"
)

func TestTopicsAreCreatedOnceWithTheirSettings(t *testing.T) {
	t.Parallel()
	c := setUp(t, newClient(t, "none"))
	require.NoError(t, c.Produce(t.Context(), c.Changes, map[int]*Batch{1: batchOf(message{})}))
	setUp(t, c)
	spans, err := c.Spans(t.Context(), c.Changes)
	require.NoError(t, err)
	require.Equal(t, []Span{{0, 0}, {0, 1}}, spans)
	for topic, want := range map[string]map[string]string{
		c.Changes: {"cleanup.policy": "delete", "retention.ms": "3600000"},
		c.Schemas: {"cleanup.policy": "compact"},
		c.State:   {"cleanup.policy": "compact"},
	} {
		settings, err := c.TopicSettings(t.Context(), topic)
		require.NoError(t, err)
		require.Subset(t, settings, want)
	}
}

func TestADryRunAnswersAtOnceAndCreatesNothing(t *testing.T) {
	t.Parallel()
	c := newClient(t, "none")
	topics, err := c.Topics(t.Context())
	require.NoError(t, err)
	// Waiting for the topic would use up this context on every try, and a cold broker only on the first few.
	require.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), requestTimeout/2)
		defer cancel()
		return c.CreateTopic(ctx, topics[0], true) == nil && ctx.Err() == nil
	}, 2*time.Minute, 10*time.Millisecond)
	topics[0].ReplicationFactor = 5
	require.ErrorIs(t, c.CreateTopic(t.Context(), topics[0], true), kafka.InvalidReplicationFactor)
	_, err = c.Partitions(t.Context(), c.Changes)
	require.ErrorIs(t, err, ErrNoTopic)
}

func TestUsingAMissingTopicNamesSetupAndDoesNotCreateIt(t *testing.T) {
	t.Parallel()
	c, ctx := newClient(t, "none"), t.Context()
	for range 2 {
		require.ErrorIs(t, c.Put(ctx, c.Schemas, "key", nil), ErrNoTopic)
		require.ErrorIs(t, c.Follow(ctx, c.Changes, map[int]int64{0: 0}, nil), ErrNoTopic)
		require.ErrorIs(t, c.Share(ctx, "group", func(context.Context, Assignment) {}), ErrNoTopic)
		_, err := c.ReadState(ctx)
		require.ErrorIs(t, err, ErrNoTopic)
	}
}

func TestDeletedTopicsAreGoneAndCanBeDeletedAgain(t *testing.T) {
	t.Parallel()
	c := setUp(t, newClient(t, "none"))
	require.NoError(t, c.DeleteTopics(t.Context()))
	_, err := c.Partitions(t.Context(), c.Changes)
	require.ErrorIs(t, err, ErrNoTopic)
	require.NoError(t, c.DeleteTopics(t.Context()))
}

func TestABrokerThatIsDownIsNamedAndFoundAgain(t *testing.T) {
	t.Parallel()
	proxy := stacktest.NewKafkaProxy(t, stacktest.Kafka(t))
	c := clientOf(t, stacktest.Name("broker"), proxy.Addrs(), "none")
	proxy.Refuse()
	_, err := c.Topics(t.Context())
	require.ErrorContains(t, err, proxy.Addr())

	proxy.Restore()
	_, err = c.Topics(t.Context())
	require.NoError(t, err)
}

func TestLatestGivesTheLastValueOfEachKey(t *testing.T) {
	t.Parallel()
	c, ctx := setUp(t, newClient(t, "zstd")), t.Context()
	values, err := c.Latest(ctx, c.Schemas)
	require.NoError(t, err)
	require.Empty(t, values)
	for _, pair := range [][2]string{{"a", "1"}, {"b", "2"}, {"a", "3"}} {
		require.NoError(t, c.Put(ctx, c.Schemas, pair[0], []byte(pair[1])))
	}
	values, err = c.Latest(ctx, c.Schemas)
	require.NoError(t, err)
	require.Equal(t, map[string][]byte{"a": []byte("3"), "b": []byte("2")}, values)
}

func TestStateHoldsThePinnedPartitionsAndEachSourcesHistory(t *testing.T) {
	t.Parallel()
	c, ctx := setUp(t, newClient(t, "none")), t.Context()
	state, err := c.ReadState(ctx)
	require.NoError(t, err)
	require.Zero(t, state.Partitions)

	history := History{Era: 2, System: "731", Timeline: 3, Beat: 40, Start: schema.Era{Fork: 4096}, Drained: true}
	history.Written = 1_700_000_000_000
	require.NoError(t, c.PinPartitions(ctx, 2))
	require.NoError(t, c.WriteHistory(ctx, "layout", History{Era: 1}))
	require.NoError(t, c.WriteHistory(ctx, "layout", history))
	// Writes of a stale reader, or that were long in flight, take nothing back.
	for _, late := range []History{{Era: 1, Beat: 99}, {Era: 2, Beat: 39}, {Era: 2, Beat: 40}} {
		require.NoError(t, c.WriteHistory(ctx, "layout", late))
	}
	state, err = c.ReadState(ctx)
	require.NoError(t, err)
	require.Equal(t, State{Partitions: 2, Sources: map[string]History{"layout": history}}, state)

	require.NoError(t, c.Put(ctx, c.State, partitioningKey, []byte(`{"format":2}`)))
	_, err = c.ReadState(ctx)
	require.ErrorContains(t, err, "a newer release")
}
