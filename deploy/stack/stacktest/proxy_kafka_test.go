package stacktest

import (
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"
)

func TestKafkaProxyLosesAnAcknowledgementOfAStoredRecord(t *testing.T) {
	cluster, topic := Kafka(t), Name("topic")
	proxy := NewKafkaProxy(t, cluster)
	proxied, err := kafka.DialLeader(t.Context(), "tcp", proxy.Addr(), topic, 0)
	require.NoError(t, err)
	defer proxied.Close()
	require.Equal(t, proxy.Addr(), proxied.RemoteAddr().String())
	require.Eventually(t, func() bool {
		_, err := proxied.Write([]byte("acknowledged"))
		return err == nil
	}, time.Minute, 20*time.Millisecond)

	proxy.DropResponses()
	written := make(chan error, 1)
	go func() {
		_, err := proxied.Write([]byte("unacknowledged"))
		written <- err
	}()

	direct, err := kafka.DialLeader(t.Context(), "tcp", cluster.Addrs()[0], topic, 0)
	require.NoError(t, err)
	defer direct.Close()
	require.Eventually(t, func() bool {
		end, err := direct.ReadLastOffset()
		return err == nil && end == 2
	}, time.Minute, 20*time.Millisecond)
	require.NoError(t, proxied.SetDeadline(time.Now().Add(100*time.Millisecond)))
	require.Error(t, <-written)
}
