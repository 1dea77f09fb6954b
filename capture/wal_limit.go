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
// these bounds.
const (
	fastestWAL                  = 256 << 20
	leastWALPause, mostWALPause = time.Second, 30 * time.Second
)

var slotsGivenUp = telemetry.Counter("capture_slots_given_up_total",
	"Slots that this process has dropped because they kept too much WAL.", "shard")

// limitWAL drops the shard's slot whenever it keeps more WAL than the limit. It needs neither a session nor Kafka,
// since WAL piles up just when those fail. The next session that can publish makes a new slot, and targets backfill.
func (r *Reader) limitWAL(ctx context.Context) {
	givenUp := slotsGivenUp.WithLabelValues(r.Shard.Name)
	for pause := leastWALPause; retry.Sleep(ctx, pause) == nil; {
		limited, cancel := context.WithTimeout(ctx, queryTimeout)
		wal, err := r.Shard.RetainedWAL(limited, r.Config)
		// The session reports a shard that cannot be read.
		if err == nil && wal.Bytes > wal.Limit {
			dropped, err := r.Shard.GiveUpSlot(limited, wal)
			log := r.Log.With().Str("retained", humanize.IBytes(uint64(wal.Bytes))).
				Str("limit", humanize.IBytes(uint64(wal.Limit))).Logger()
			if err != nil {
				log.Error().Err(err).Msg("cannot give up a slot that keeps too much WAL; will try again")
			} else if dropped {
				givenUp.Inc()
				log.Warn().Msg("gave up the slot to save the shard's disk; targets will be backfilled")
			}
		}
		cancel()
		pause = min(max(time.Duration((wal.Limit-wal.Bytes)/fastestWAL)*time.Second, leastWALPause), mostWALPause)
	}
}

// requirePublishing comes before a slot that was given up is replaced: a new one would only keep WAL again, unless the
// log takes records. It repeats the last era's first record, which consumers ignore.
func (s *session) requirePublishing(ctx context.Context, e evidence, partitions int) error {
	if e.slot.Exists || e.published.Era == 0 {
		return nil
	}
	if givenUp, err := s.Shard.GivenUpWAL(ctx); err != nil || givenUp == 0 {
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
