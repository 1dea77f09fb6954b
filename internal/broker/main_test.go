package broker

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
)

func TestMain(m *testing.M) { stacktest.Main(m) }

const timeout, poll = time.Minute, 20 * time.Millisecond

// newClient names a new pipeline with two partitions on the shared broker. It creates nothing.
func newClient(t *testing.T, compression string) *Client {
	return clientOf(t, stacktest.Name("broker"), stacktest.Kafka(t).Addrs(), compression)
}

func clientOf(t *testing.T, name string, brokers []string, compression string) *Client {
	c, err := New(&config.Config{
		Name: name, Kafka: config.Kafka{
			Brokers: brokers, Partitions: 2, Retention: time.Hour, Compression: compression,
		},
	})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func setUp(t *testing.T, c *Client) *Client {
	topics, err := c.Topics(t.Context())
	require.NoError(t, err)
	for _, topic := range topics {
		require.NoError(t, c.CreateTopic(t.Context(), topic, false))
	}
	return c
}

// message is a record in a form that tests can compare.
type message struct {
	Offset     int64
	Key, Value []byte
	Headers    map[string]string
}

func toMessage(r *Record) message {
	m := message{r.Offset, bytes.Clone(r.Key), bytes.Clone(r.Value), map[string]string{}}
	for name, value := range r.Headers() {
		m.Headers[string(name)] = string(value)
	}
	return m
}

func batchOf(messages ...message) *Batch {
	batch := NewBatch()
	for _, m := range messages {
		var headers Headers
		for name, value := range m.Headers {
			headers.Add(name, []byte(value))
		}
		batch.Append(m.Key, m.Value, &headers)
	}
	return batch
}

func readSpan(t *testing.T, c *Client, partition int, span Span) (messages []message) {
	require.NoError(t, c.ReadSpan(t.Context(), c.Changes, partition, span, func(r *Record) error {
		messages = append(messages, toMessage(r))
		return nil
	}))
	return messages
}
