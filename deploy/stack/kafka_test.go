package stack_test

import (
	"context"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
)

// withLeader retries use until it works on the leader of the one partition of a topic.
func withLeader(t *testing.T, broker *stack.Server, use func(*kafka.Conn) error) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		conn, err := kafka.DialLeader(ctx, "tcp", broker.Addr(), "events", 0)
		require.NoError(c, err)
		defer conn.Close()
		require.NoError(c, conn.SetDeadline(time.Now().Add(10*time.Second)))
		require.NoError(c, use(conn))
	}, time.Minute, 50*time.Millisecond)
}

func TestWithoutJavaTheEmbeddedBrokerStandsInAndSurvivesKill(t *testing.T) {
	t.Setenv("SHARDSTREAM_KAFKA", "")
	t.Setenv("PATH", t.TempDir())
	cluster := stacktest.NewKafka(t, stack.KafkaOptions{})
	require.True(t, cluster.Embedded)
	writeRecord(t, cluster.Brokers[0])

	require.NoError(t, cluster.Kill())
	require.NoError(t, cluster.Start(t.Context()))

	requireRecord(t, cluster.Brokers[0])
}

func TestKafkaKeepsARecordWithoutItsLeader(t *testing.T) {
	options := stack.KafkaOptions{Brokers: 3}
	if !stack.HasApacheKafka(t.Context()) {
		options.Brokers = 1
	}
	cluster := stacktest.NewKafka(t, options)
	leader := writeRecord(t, cluster.Brokers[0])

	for i, broker := range cluster.Brokers {
		if broker.Addr() == leader {
			require.NoError(t, broker.Stop(t.Context()))
			if len(cluster.Brokers) > 1 {
				requireRecord(t, cluster.Brokers[(i+1)%len(cluster.Brokers)])
			}
			require.NoError(t, broker.Start(t.Context()))
			requireRecord(t, broker)
			return
		}
	}
	t.Fatalf("the leader %s is none of %v", leader, cluster.Addrs())
}

func writeRecord(t *testing.T, broker *stack.Server) (leader string) {
	t.Helper()
	client := kafka.Client{Addr: kafka.TCP(broker.Addr()), Timeout: 30 * time.Second}
	created, err := client.CreateTopics(t.Context(), &kafka.CreateTopicsRequest{
		Topics: []kafka.TopicConfig{{Topic: "events", NumPartitions: 1, ReplicationFactor: -1}},
	})
	require.NoError(t, err)
	require.NoError(t, created.Errors["events"])
	withLeader(t, broker, func(conn *kafka.Conn) error {
		leader = conn.RemoteAddr().String()
		_, err := conn.WriteCompressedMessages(kafka.Snappy.Codec(), kafka.Message{Value: []byte("kept")})
		return err
	})
	return leader
}

func requireRecord(t *testing.T, broker *stack.Server) {
	t.Helper()
	var record kafka.Message
	withLeader(t, broker, func(conn *kafka.Conn) (err error) {
		record, err = conn.ReadMessage(1 << 20)
		return err
	})
	require.Equal(t, "kept", string(record.Value))
}
