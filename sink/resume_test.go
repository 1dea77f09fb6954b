package sink_test

import (
	"context"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

func (r *rig) admin() *kafka.Client {
	transport := &kafka.Transport{}
	r.t.Cleanup(transport.CloseIdleConnections)
	return &kafka.Client{Addr: kafka.TCP(r.Config.Kafka.Brokers...), Transport: transport}
}

func (r *rig) recreateTopics() {
	require.NoError(r.t, r.Kafka.DeleteTopics(r.t.Context()))
	r.CreateTopics()
}

// expire does to partition 0 what retention does.
func (r *rig) expire(before int64) {
	client, err := kgo.NewClient(kgo.SeedBrokers(r.Config.Kafka.Brokers...))
	require.NoError(r.t, err)
	defer client.Close()
	res, err := (&kmsg.DeleteRecordsRequest{TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: r.Kafka.Changes, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: before}}},
	}}).RequestWith(r.t.Context(), client)
	require.NoError(r.t, err)
	require.Zero(r.t, res.Topics[0].Partitions[0].ErrorCode)
}

func (r *rig) requireLogLost() {
	r.t.Helper()
	err := r.Consume(r.target)
	require.ErrorIs(r.t, err, sink.ErrLogLost)
	require.ErrorContains(r.t, err, "shardstream rebuild memory.main")
}

func TestARecreatedTopicStopsTheTargetHoweverFarItIsRefilled(t *testing.T) {
	r := newRig(t, 1)
	r.apply(r.a.Insert(order(1, 1)), r.a.Insert(order(1, 2)))
	r.recreateTopics()
	r.requireLogLost()
	for id := range int64(3) {
		r.Write(r.a.Insert(order(2, id)))
		r.requireLogLost()
	}
	r.expect(order(1, 1), order(1, 2))
}

func TestATopicRecreatedUnderARunningConsumerStopsIt(t *testing.T) {
	r := newRig(t, 1)
	r.Write(r.a.Insert(order(1, 1)))
	ended := make(chan error, 1)
	r.background(func(ctx context.Context) { ended <- r.Consumer(r.target).ReadAll(ctx) })
	r.await(r.view, order(1, 1))

	r.recreateTopics()
	r.Write(r.a.Insert(order(2, 1)), r.a.Insert(order(2, 2)))
	require.Eventually(t, func() bool { return len(ended) > 0 }, timeout, poll)
	r.requireLogLost()
	r.expect(order(1, 1))
}

func TestRetentionStopsATargetOnlyOnceItHasTakenAnUnreadRecord(t *testing.T) {
	r := newRig(t, 1)
	r.apply(r.a.Insert(order(1, 1)))
	r.Write(r.a.Insert(order(1, 2)))
	r.expire(1)
	r.CatchUp(r.target)

	r.Write(r.a.Insert(order(1, 3)), r.a.Insert(order(1, 4)))
	r.expire(3)
	r.requireLogLost()
	r.expect(order(1, 1), order(1, 2))
}

func TestRetentionThatTakesAPieceOfAnUnfinishedValueStopsTheTarget(t *testing.T) {
	r := newRig(t, 1)
	pieces := r.a.Insert(large(1, "one ")).Pieces(3)
	r.apply(pieces[:2]...)
	r.Write(pieces[2])
	r.expire(1)
	r.requireLogLost()
}

func TestANewTargetStartsAtTheOldestRecordAndIsNotComplete(t *testing.T) {
	r := newRig(t, 1)
	r.CatchUp(r.target)
	r.Write(r.a.Backfill(1, schema.Scope{}, order(1, 1), order(1, 2))...)
	r.expire(2)
	r.apply(r.a.Insert(order(1, 3)), r.a.Progress())
	r.expect(order(1, 3))
	require.False(t, r.complete(r.view))
}

func TestAddedPartitionsChangeNothing(t *testing.T) {
	r := newRig(t, 2)
	r.load(order(1, 1))
	res, err := r.admin().CreatePartitions(t.Context(), &kafka.CreatePartitionsRequest{
		Topics: []kafka.TopicPartitionsConfig{{Name: r.Kafka.Changes, Count: 4}},
	})
	require.NoError(t, err)
	require.NoError(t, res.Errors[r.Kafka.Changes])
	require.Eventually(t, func() bool {
		r.Kafka.Close() // forgets the metadata
		spans, err := r.Kafka.Spans(t.Context(), r.Kafka.Changes)
		return err == nil && len(spans) == 4
	}, timeout, poll)

	r.apply(r.a.Insert(order(2, 2)), r.a.Progress())
	r.expect(order(1, 1), order(2, 2))
	require.True(t, r.complete(r.view))
	require.Equal(t, r.a.Commit, r.stored().Freshness("a").Through)
}

func (r *rig) writeRaw(headers map[string]string) {
	var encoded broker.Headers
	for name, value := range headers {
		encoded.Add(name, []byte(value))
	}
	batch := broker.NewBatch()
	batch.Append([]byte("key"), []byte("hello"), &encoded)
	require.NoError(r.t, r.Kafka.Produce(r.t.Context(), r.Kafka.Changes, map[int]*broker.Batch{0: batch}))
}

func TestAnotherProgramsRecordIsPassedOver(t *testing.T) {
	r := newRig(t, 1)
	r.Write(r.a.Insert(order(1, 1)))
	r.writeRaw(nil)
	r.CatchUp(r.target)
	r.writeRaw(map[string]string{"table": orders.Name})
	r.apply(r.a.Insert(order(1, 2)))
	r.expect(order(1, 1), order(1, 2))
}

func TestARecordThatCannotBeReadIsNeverPassedOver(t *testing.T) {
	const position = "v1:a:1:999:0:0"
	for message, headers := range map[string]map[string]string{
		"a newer release":     {"position": "v2:a"},
		"lacks schema":        {"position": position, "table": orders.Name, "schema": "unknown"},
		"offset 1: malformed": {"position": position, "table": orders.Name, "schema": orders.Version()},
		"malformed record":    {"position": position, "control": "null"},
	} {
		t.Run(message, func(t *testing.T) {
			r := newRig(t, 1)
			r.apply(r.a.Insert(order(1, 1)))
			r.writeRaw(headers)
			require.ErrorContains(t, r.Consume(r.target), message)
			require.EqualValues(t, 1, r.stored()[0].Next)
		})
	}
}
