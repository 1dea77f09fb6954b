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

// heartbeat gives the stream something to report on an idle shard, and moves the slot.
//
// Each beat follows a look at the catalogue, so progress up to a beat also covers the DDL before its time.
// A failed beat ends the session: a server that is shutting down waits for its walsenders, and refuses the
// queries that acknowledging needs.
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
	// Postgres 18 streams on without its publication, and sends nothing.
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

// acknowledgeable is how far Kafka has stored the stream and queries have seen it. It stores the notes up to there.
func (s *session) acknowledgeable(ctx context.Context) (schema.LSN, error) {
	lsn := s.invisible.limit(s.producer.storedLSN())
	return lsn, s.notes.Store(ctx)
}
