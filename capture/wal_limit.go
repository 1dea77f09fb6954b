package capture

import (
	"context"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
)

// The slot is looked at again before a server that writes fastestWAL bytes a second could reach the limit, within
// these bounds. blindWALPause applies while this process does not know what the slot keeps.
const (
	fastestWAL                  = 256 << 20
	leastWALPause, mostWALPause = time.Second, 30 * time.Second
	blindWALPause               = 5 * time.Second
)

var slotsGivenUp = telemetry.Counter("capture_slots_given_up_total",
	"Slots that this process has dropped because they kept too much WAL.", "shard")

// limitWAL drops the shard's slot whenever it keeps more WAL than the limit. It needs neither a session nor Kafka,
// since WAL piles up just when those fail. The next session that can publish makes a new slot, and targets backfill.
// It leaves a shard that another process reads to that process, and so opens no connection to it.
func (r *Reader) limitWAL(ctx context.Context) {
	slotsGivenUp.WithLabelValues(r.Shard.Name) // so that the first one shows as a rise
	for pause := blindWALPause; retry.Sleep(ctx, pause) == nil; {
		pause = blindWALPause
		if !r.Seat.Advice().ReadElsewhere {
			pause = r.enforceWALLimit(ctx)
		}
	}
}

// enforceWALLimit looks at the slot once, and says when to do so again.
func (r *Reader) enforceWALLimit(ctx context.Context) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	wal, err := r.Shard.RetainedWAL(ctx, r.Config)
	if err != nil {
		return blindWALPause // the session reports a shard that cannot be read
	}
	if wal.Bytes > wal.Limit {
		log := r.Log.With().Str("retained", humanize.IBytes(uint64(wal.Bytes))).
			Str("limit", humanize.IBytes(uint64(wal.Limit))).Logger()
		if dropped, err := r.Shard.GiveUpSlot(ctx, wal); err != nil {
			log.Error().Err(err).Msg("cannot give up a slot that keeps too much WAL; will try again")
		} else if dropped {
			slotsGivenUp.WithLabelValues(r.Shard.Name).Inc()
			log.Warn().Msg("gave up the slot to save the shard's disk; targets will be backfilled")
		}
	}
	seconds := min((wal.Limit-wal.Bytes)/fastestWAL, int64(mostWALPause/time.Second))
	return max(time.Duration(seconds)*time.Second, leastWALPause)
}

// requireCauseGone comes before a slot that was given up is replaced: a new one would only keep WAL again, unless the
// transactions of that time have ended and the log takes records. To test the log, it repeats the last era's first
// record, which consumers ignore.
func (s *session) requireCauseGone(ctx context.Context, e evidence, partitions int) error {
	if e.slot.Exists {
		return nil
	}
	if givenUp, err := s.Shard.GivenUpWAL(ctx); err != nil || givenUp == 0 {
		return err
	}
	if err := s.Shard.RequireOldWritersEnded(ctx); err != nil || e.published.Era == 0 {
		return err
	}
	p := publisher{source: s.Shard.Name, position: schema.Position{Era: e.published.Era}}
	if err := p.controlHeaders(schema.Control{Era: &e.published.Start}); err != nil {
		return err
	}
	pending := map[int]*broker.Batch{}
	for partition := range partitions {
		pending[partition] = broker.NewBatch()
		pending[partition].Append(nil, nil, &p.headers)
	}
	return s.Kafka.Produce(ctx, s.Kafka.Changes, pending)
}
