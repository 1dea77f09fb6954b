package capture

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
)

const (
	standbyPoll  = 500 * time.Millisecond
	queryTimeout = 15 * time.Second
	// surveyTimeout is for a look at the catalogue, which can hold tens of thousands of tables.
	surveyTimeout = 2 * time.Minute
	drainTimeout  = 3 * time.Second
)

// session is one unbroken read of the slot. Any error ends all of it, and the next starts from the slot.
type session struct {
	*Reader
	wal       *replication
	history   broker.History
	producer  *producer
	schemas   *schemas
	catalogue *catalogue
	unseen    unseen
	markers   markers
	notes     *conflict.Notes
	// window is set while a chunk is being read.
	window atomic.Pointer[window]

	wake, backfillsQueued, compareRequested chan struct{}
	// beats carries streamed heartbeats, to be recorded in the history.
	beats chan int64
}

// open waits for its turn at the shard, settles the era and starts the stream.
func (r *Reader) open(ctx context.Context, pulse *telemetry.Pulse) (_ *session, err error) {
	s := &session{Reader: r, wake: make(chan struct{}, 1), backfillsQueued: make(chan struct{}, 1), beats: make(chan int64, 1)}
	s.notes, s.compareRequested = conflict.NewNotes(r.Config, r.Shard, r.Fleet.Placement), make(chan struct{}, 1)
	if err := s.awaitUnpaused(ctx, pulse); err != nil {
		return nil, err
	}
	if s.wal, err = connect(ctx, r.Shard); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.wal.close()
		}
	}()
	if err := s.wal.awaitTurn(ctx, pulse); err != nil {
		return nil, err
	}
	if err := s.migrate(ctx); err != nil {
		return nil, err
	}
	partitions, err := s.settleEra(ctx)
	if err != nil {
		return nil, err
	}
	s.producer = newProducer(r, partitions, pulse)
	if s.catalogue, err = loadCatalogue(ctx, s); err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if s.schemas, err = loadSchemas(limited, r.Kafka); err != nil {
		return nil, err
	}
	if err := s.wal.start(limited); err != nil {
		return nil, err
	}
	if err := s.requireSameSlot(limited); err != nil {
		return nil, err
	}
	return s, r.Shard.ReportError(limited, "")
}

// awaitUnpaused also makes sure that the shard is set up. A paused shard is read until it has drained.
func (s *session) awaitUnpaused(ctx context.Context, pulse *telemetry.Pulse) error {
	// Kafka is asked again only if the shard has been read since.
	for drainedAt := int64(-1); ; {
		limited, cancel := context.WithTimeout(ctx, queryTimeout)
		state, err := s.ready(limited)
		if err == nil && state.Paused && state.Beat != drainedAt {
			var published broker.State
			if published, err = s.Kafka.ReadState(limited); published.Sources[s.Shard.Name].Drained {
				drainedAt = state.Beat
			}
		}
		cancel()
		if err != nil || !state.Paused || state.Beat != drainedAt {
			return err
		}
		pulse.Beat()
		if err := retry.Sleep(ctx, standbyPoll); err != nil {
			return err
		}
	}
}

func (s *session) ready(ctx context.Context) (source.State, error) {
	state, err := s.Shard.State(ctx)
	if err != nil {
		return state, err
	}
	return state, s.Shard.RequirePublication(ctx)
}

func (s *session) migrate(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return s.Shard.Migrate(ctx)
}

func (s *session) run(ctx context.Context) error {
	s.Log.Info().Uint64("era", s.history.Era).Stringer("lsn", s.wal.acknowledged()).Msg("streaming")
	reading.WithLabelValues(s.Shard.Name).Set(1)
	defer reading.WithLabelValues(s.Shard.Name).Set(0)
	defer s.wal.close()

	// The producer outlives the rest, to store what has been read.
	producing, stopProducing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopProducing()
	go s.producer.run(producing)

	stream := newStream(s)
	g, working := errgroup.WithContext(ctx)
	g.Go(func() error { return s.producer.watch(working) })
	g.Go(func() error { return stream.run(working) })
	g.Go(func() error { return s.wal.keepAlive(working) })
	g.Go(func() error { return s.heartbeat(working) })
	g.Go(func() error { return s.recordBeats(working) })
	g.Go(func() error { return s.backfill(working) })
	g.Go(func() error { return s.compareShards(working) })
	err := g.Wait()

	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	drainErr := s.drain(draining)
	switch {
	case errors.Is(err, errUnpublished):
		s.wal.close()
		return errors.Join(err, s.abandonSlot(ctx))
	case !errors.Is(err, errPaused):
		return err
	case drainErr != nil:
		return drainErr
	}
	s.Log.Info().Msg("paused")
	s.history.Drained, s.history.Beat = true, stream.lastBeat
	return s.Kafka.WriteHistory(draining, s.Shard.Name, s.history)
}

// drain acknowledges all that can be, so that the next session repeats as little as possible.
func (s *session) drain(ctx context.Context) error {
	if err := s.producer.awaitStored(ctx); err != nil {
		return err
	}
	snapshot, err := source.TakeSnapshot(ctx, s.Shard)
	if err != nil {
		return err
	}
	s.unseen.forget(snapshot)
	lsn, err := s.acknowledgeable(ctx)
	if err != nil {
		return err
	}
	if err := s.Shard.AllowAcknowledging(ctx, s.history.Era, lsn); err != nil {
		return err
	}
	return s.wal.acknowledge(lsn)
}
