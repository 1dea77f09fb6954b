package capture

import (
	"context"
	"encoding/json"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// signal acts on an insert into the signals table. See source.Signal.
func (s *stream) signal(ctx context.Context, payload []byte) error {
	var signal source.Signal
	if json.Unmarshal(payload, &signal) != nil {
		s.Log.Warn().Msg("ignored a signal that is not JSON")
		return nil
	}
	switch {
	case signal.Progress != nil:
		return s.progress(ctx, *signal.Progress)
	case signal.Marker != "":
		s.reachMarker(signal.Marker)
	case signal.Gap != nil:
		return s.catalogueGap(ctx, signal)
	case signal.Wake:
		retry.Wake(s.wake)
		retry.Wake(s.backfillsQueued)
	case signal.Emptied != nil:
		// A chunk that was read earlier would publish the lost rows again after this note.
		s.invalidateWindow(signal.Emptied.Table)
		s.notes.Emptied(signal.Emptied.Table, signal.Emptied.Keys)
	case signal.Compare:
		retry.Wake(s.compareRequested)
	case signal.Skip:
		s.skipping = true
	}
	return nil
}

// noteBeat has a heartbeat recorded in the shard's history, unless it is a replayed one.
func (s *stream) noteBeat(progress schema.Progress) {
	if progress.Beat > s.lastBeat {
		s.lastBeat = progress.Beat
		select {
		case s.beats <- progress:
		default:
		}
	}
}

// catalogueGap publishes a gap that was signalled, after the table's new schema if the signal has one.
func (s *stream) catalogueGap(ctx context.Context, signal source.Signal) error {
	if signal.Table != nil {
		table, err := schema.ParseTable(signal.Table)
		if err != nil {
			return err
		}
		if err := s.schemas.declare(ctx, table); err != nil {
			return err
		}
	}
	s.invalidateWindow(signal.Gap.Table)
	s.markRelationsStale(signal.Gap)
	if signal.Gap.Partitions != nil {
		s.partitionsQueued.Store(true)
	}
	return s.control(schema.Control{Gap: signal.Gap})
}
