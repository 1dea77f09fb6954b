package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
)

const heartbeatInterval = time.Second

var errPaused = errors.New("the shard is paused")

// heartbeat writes a progress signal to the WAL every second, and when woken, so that targets advance even on an idle
// shard. It also advances the slot. When the shard is paused, it lets the stream drain and returns errPaused.
//
// Each beat first refreshes the catalogue. So a target that has seen a beat has also seen the gaps for all earlier DDL.
//
// A failed beat ends the session. A server that is shutting down refuses the queries that a beat needs, but waits for
// its walsenders, so holding on to the connection would block the shutdown.
func (s *session) heartbeat(ctx context.Context) error {
	ticks := time.Tick(heartbeatInterval)
	for awaited := true; ; {
		paused, err := s.beat(ctx, awaited)
		if err != nil {
			return fmt.Errorf("heartbeat: %w", err)
		}
		if paused {
			return cmp.Or(s.awaitStream(ctx), errPaused)
		}
		select {
		case <-ticks:
			awaited = false
		case <-s.wake:
			awaited = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *session) beat(ctx context.Context, awaited bool) (paused bool, err error) {
	at := time.Now()
	if err := s.catalogue.refresh(ctx); err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	// If the publication is dropped, Postgres 18 reports no error and just sends nothing.
	if err := s.Shard.RequirePublication(ctx); err != nil {
		return false, err
	}
	lsn, err := s.acknowledgeable(ctx)
	if err != nil {
		return false, err
	}
	beat, err := s.Shard.Heartbeat(ctx, s.history.Era, at, awaited, lsn)
	if err != nil {
		return false, err
	}
	s.invisible.forget(beat.Snapshot)
	if beat.Backfills {
		retry.Wake(s.backfillsQueued)
	}
	return beat.Paused, s.wal.acknowledge(lsn)
}

// acknowledgeable returns the LSN that the slot may move to: everything before it is stored in Kafka and visible to
// queries. It also stores the conflict notes, since the rows before that LSN will not be streamed again.
func (s *session) acknowledgeable(ctx context.Context) (schema.LSN, error) {
	lsn := s.invisible.limit(s.producer.storedLSN())
	return lsn, s.notes.Store(ctx)
}
