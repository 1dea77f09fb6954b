package capture

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
)

// historyLife is how long after a write of the history records may still be sent. Heartbeats normally renew it.
const historyLife = 3 * time.Second

// historian writes a session's history to the state topic. Any goroutine may use it.
type historian struct {
	kafka  *broker.Client
	source string
	// written is when the last write that succeeded began.
	written atomic.Pointer[time.Time]

	writing sync.Mutex
	history broker.History

	mu       sync.Mutex
	streamed schema.Commit
}

// begin notes that records of a transaction may be published from now on.
func (h *historian) begin(commit schema.Commit) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.streamed = commit
}

// write changes the history and stores it.
func (h *historian) write(ctx context.Context, change func(*broker.History)) error {
	h.writing.Lock()
	defer h.writing.Unlock()
	change(&h.history)
	now := time.Now()
	h.mu.Lock()
	h.history.Last, h.history.Written = h.history.Last.Later(h.streamed), now.UnixMilli()
	h.mu.Unlock()
	err := h.kafka.WriteHistory(ctx, h.source, h.history)
	if err == nil {
		h.written.Store(&now)
	}
	return err
}

// renew must succeed before each attempt to send records. So a source's last records are always close in time to its
// last history, and the next session can find them however much other sources have published since.
func (h *historian) renew(ctx context.Context) error {
	if time.Since(*h.written.Load()) < historyLife {
		return nil
	}
	return h.write(ctx, func(*broker.History) {})
}

// recordBeats writes the number of each streamed heartbeat to the shard's history in Kafka. A shard that is restored
// from a backup then has a lower beat than Kafka, which is how newEraReason detects it.
//
// An idle shard needs this too. Its heartbeats and backfills give targets positions, and a restored copy would use the
// same LSNs again.
func (s *session) recordBeats(ctx context.Context) error {
	for {
		select {
		case progress := <-s.beats:
			if !progress.Awaited {
				select {
				case progress = <-s.beats:
				case <-nextDeparture():
				}
			}
			err := retryKafka(ctx, func() error {
				if err := s.historian.write(ctx, func(h *broker.History) { h.Beat = progress.Beat }); err != nil {
					return err
				}
				return s.Kafka.SummarizeState(ctx)
			})
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// recordDrained stores that a paused shard has been published to its end. The slot will be dropped, so it cannot show
// that the shard still has the last commits. One more beat on the shard, which follows them all, shows that instead.
func (s *session) recordDrained(ctx context.Context, lastBeat int64) error {
	closing, err := s.Shard.OpenSession(ctx, s.history.Era, s.history.Era, lastBeat)
	if err != nil {
		return err
	}
	return s.historian.write(ctx, func(h *broker.History) { h.Drained, h.Beat, h.Closing = true, lastBeat, closing })
}
