package stream_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestHealthFollowsProgressWhileKafkaIsFrozenPastTheSenderTimeout(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	p.shard.AsSuperuser(`ALTER ROLE ` + p.shard.Role + ` SET wal_sender_timeout = '3s'`)
	kafka, capture, _ := p.upBehindKafkaProxy()
	p.awaitHealth(capture, http.StatusOK)

	kafka.BlackHole()
	frozen := time.After(rig.Scale(0, 15*time.Second))
	// This is more than capture holds, so it stops reading its socket.
	p.shard.Exec(`INSERT INTO users SELECT i % 16, i, 'u' || i, 0, repeat('x', 20000) FROM generate_series(1, 600) i`)
	p.awaitHealth(capture, http.StatusServiceUnavailable)
	<-frozen

	kafka.Restore()
	p.awaitHealth(capture, http.StatusOK)
	p.RequireRight()
	require.Equal(t, 1, p.era())
}

func TestCaptureReconnectsWhenItsWalsenderIsTerminatedOrFallsSilent(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	link := stacktest.NewProxy(t, p.shard.Server.Addr())
	capture, _ := p.upSeparately(p.shard.URL, link.URL(p.shard.URL))
	p.shard.Exec(`SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1`, p.slot())
	p.shard.Exec(insert("users", 1, 10))
	p.RequireRight()
	failures := capture.Metric("shardstream_capture_errors_total")
	require.Positive(t, failures)

	link.BlackHole()
	p.shard.Exec(insert("users", 11, 20))
	p.awaitHealth(capture, http.StatusServiceUnavailable)
	rig.Until(t, "capture gives up on the silent socket", func() bool {
		return capture.Metric("shardstream_capture_reading") == 0
	})
	link.Restore()
	p.RequireRight()
	p.awaitHealth(capture, http.StatusOK)
	require.Equal(t, 1, p.era())
}

func TestALostProduceAcknowledgementStepsNothingBack(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	p.shard.Exec(insert("users", 1, 8))
	kafka, _, api := p.upBehindKafkaProxy()
	finish := p.count()
	rig.Until(t, "a batch is stored twice", func() bool {
		kafka.DropResponses()
		p.awaitHeartbeats(1)
		kafka.Restore()
		p.Wait()
		return api.Metric("shardstream_target_repeats_total") > 0
	})
	finish()
}
