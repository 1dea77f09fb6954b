package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

const (
	// All shards beat on the whole second. What the beats send to Kafka is held until the next multiple of
	// departureInterval, so that it shares a few requests, and a target covers it with one write of its checkpoints.
	heartbeatInterval = time.Second
	departureInterval = 100 * time.Millisecond
)

func nextDeparture() <-chan time.Time { return time.After(retry.UntilNext(departureInterval)) }

var errPaused = errors.New("the shard is paused")

// heartbeat writes a progress signal to the WAL every second, and when woken, so that targets advance even on an idle
// shard. It also advances the slot. When the shard is paused, it lets the stream drain and returns errPaused.
//
// The catalogue is checked between any two beats, which source.HeartbeatWait relies on. The stream normally does that
// when the first of them reaches it. See progressGate.
//
// A failed beat ends the session. A server that is shutting down refuses the queries that a beat needs, but waits for
// its walsenders, so holding on to the connection would block the shutdown.
func (s *session) heartbeat(ctx context.Context) error {
	var last source.Beat
	for awaited := true; ; {
		if awaited || !s.catalogue.lastCheck().Sees(last.XID) {
			if err := s.catalogue.refresh(ctx); err != nil {
				return fmt.Errorf("heartbeat: %w", err)
			}
		}
		var err error
		if last, err = s.beat(ctx, awaited); err != nil {
			return fmt.Errorf("heartbeat: %w", err)
		}
		if last.Paused {
			return cmp.Or(s.awaitProgress(ctx), errPaused)
		}
		select {
		case <-time.After(retry.UntilNext(heartbeatInterval)):
			awaited = false
		case <-s.wake:
			awaited = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *session) beat(ctx context.Context, awaited bool) (beat source.Beat, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	lsn, err := s.acknowledgeable(ctx)
	if err != nil {
		return beat, err
	}
	beat, err = s.Shard.Heartbeat(ctx, s.history.Era, time.Now(), awaited, lsn)
	if err != nil {
		return beat, err
	}
	s.Seat.Answered()
	s.invisible.forget(beat.Snapshot)
	if beat.Backfills {
		retry.Wake(s.backfillsQueued)
	}
	return beat, s.wal.acknowledge(lsn)
}

// acknowledgeable returns the LSN that the slot may move to: everything before it is complete in Kafka and visible to
// queries. It also stores the conflict notes, since the rows before that LSN will not be streamed again.
func (s *session) acknowledgeable(ctx context.Context) (schema.LSN, error) {
	lsn := s.incomplete.limit(s.invisible.limit(s.producer.storedLSN()))
	return lsn, s.notes.Store(ctx)
}
