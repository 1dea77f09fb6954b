package broker

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shardstream/shardstream/internal/config"
)

func TestKeysArePartitionedAsByOtherKafkaClients(t *testing.T) {
	ours, theirs := Partitioner(12), kgo.StickyKeyPartitioner(nil).ForTopic("topic")
	key := []byte{}
	for i := range 40 {
		require.Equal(t, theirs.Partition(&kgo.Record{Key: key}, 12), ours(key), "%q", key)
		key = strconv.AppendInt(key, int64(i), 10)
	}
}

func TestARefusedPasswordIsNotQuoted(t *testing.T) {
	_, err := New(&config.Config{Kafka: config.Kafka{
		Compression: "none", SASL: &config.SASL{Mechanism: "scram-sha-256", Username: "user", Password: "secret\x07"},
	}})
	require.ErrorContains(t, err, "SCRAM forbids")
	require.NotContains(t, err.Error(), "secret")
}
