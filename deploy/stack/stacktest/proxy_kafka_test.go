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
	}, 20*time.Second, 20*time.Millisecond)

	proxy.DropResponses()
	require.NoError(t, proxied.SetDeadline(time.Now().Add(500*time.Millisecond)))
	_, err = proxied.Write([]byte("unacknowledged"))
	require.Error(t, err)

	direct, err := kafka.DialLeader(t.Context(), "tcp", cluster.Addrs()[0], topic, 0)
	require.NoError(t, err)
	defer direct.Close()
	require.Eventually(t, func() bool {
		end, err := direct.ReadLastOffset()
		return err == nil && end == 2
	}, 20*time.Second, 20*time.Millisecond)
}
