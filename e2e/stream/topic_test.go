package stream_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/sink"
)

// admin is a Kafka client of the test's own.
func (p *pipeline) admin() *kgo.Client {
	client, err := kgo.NewClient(kgo.SeedBrokers(p.Kafka.Addrs()...))
	require.NoError(p.T, err)
	p.T.Cleanup(client.Close)
	return client
}

func (p *pipeline) broker() *broker.Client {
	client, err := broker.New(p.Config())
	require.NoError(p.T, err)
	p.T.Cleanup(client.Close)
	return client
}

func (p *pipeline) requireStoppedUntilRebuilt(api *rig.Process) {
	p.T.Helper()
	api.AwaitLog("shardstream rebuild gsi")
	require.Contains(p.T, p.mustFail("wait", "--timeout", rig.Timeout.String()), "shardstream rebuild gsi")
	require.Equal(p.T, "stopped", p.Status().Targets[0].State)
	p.awaitStatus("a lookup", http.StatusServiceUnavailable, func() rig.Answer {
		return api.Lookup("users", "u101", "max_staleness=1s")
	})

	p.Must("rebuild", "gsi", "--timeout", rig.Timeout.String())
	p.RequireRight()
	p.awaitStatus("a lookup", http.StatusOK, func() rig.Answer { return api.Lookup("users", "nobody") })
}

func TestARecreatedTopicStopsTheTargetUntilItIsRebuilt(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	p.shard.Exec(insert("users", 1, 100))
	api := p.Up()
	subscriber := p.Subscribe("mover")
	subscriber.RequireRight()
	subscriber.Stop()
	topic := p.Config().Topic()
	deleted, err := (&kmsg.DeleteTopicsRequest{
		TimeoutMillis: 60_000, TopicNames: []string{topic}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &topic}},
	}).RequestWith(t.Context(), p.admin())
	require.NoError(t, err)
	require.Zero(t, deleted.Topics[0].ErrorCode)
	// The controller answers before the broker has dropped the topic, which until then would still carry a write.
	api.AwaitLog("it does not exist")
	p.writeUnseen()
	p.Must("setup")
	p.requireStoppedUntilRebuilt(api)

	// No command can rebuild a subscriber. It has to start again with nothing.
	err = subscriber.Run(t.Context())
	require.ErrorIs(t, err, sink.ErrLogLost)
	require.ErrorContains(t, err, "delete the subscriber's rows and checkpoints, and call Backfill")
	subscriber = p.Subscribe("mover")
	require.NoError(t, subscriber.Backfill(t.Context()))
	subscriber.RequireRight()
}

func TestRetentionThatPassesATargetStopsItUntilItIsRebuilt(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	p.shard.Exec(insert("users", 1, 100))
	_, api := p.upSeparately()
	api.Stop()
	p.writeUnseen()
	p.awaitSlot("confirmed_flush_lsn >= '" + p.lsn() + "'")
	// This moves the start of the log as retention does, without the wait.
	expired := kmsg.DeleteRecordsRequestTopic{Topic: p.Config().Topic()}
	for partition := range int32(4) {
		expired.Partitions = append(expired.Partitions,
			kmsg.DeleteRecordsRequestTopicPartition{Partition: partition, Offset: -1})
	}
	_, err := (&kmsg.DeleteRecordsRequest{
		TimeoutMillis: 60_000, Topics: []kmsg.DeleteRecordsRequestTopic{expired},
	}).RequestWith(t.Context(), p.admin())
	require.NoError(t, err)
	p.requireStoppedUntilRebuilt(p.Start("--roles", "gsi,api"))
}

func TestAddedPartitionsChangeNothing(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	p.shard.Exec(insert("users", 1, 100))
	process, kafka := p.Up(), p.broker()
	backfilled := p.watchBackfills()
	_, err := (&kmsg.CreatePartitionsRequest{
		TimeoutMillis: 60_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: kafka.Changes, Count: 7}},
	}).RequestWith(t.Context(), p.admin())
	require.NoError(t, err)
	p.writeUnseen()
	p.RequireRight()

	process.Stop()
	p.shard.Exec(`UPDATE users SET n = 1`)
	p.Up()
	p.RequireRight()
	require.Empty(t, backfilled())
	spans, err := kafka.Spans(t.Context(), kafka.Changes)
	require.NoError(t, err)
	require.Equal(t, make([]broker.Span, 3), spans[4:])
}
