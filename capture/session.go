package capture

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
)

const (
	queryTimeout = 15 * time.Second
	// surveyTimeout is for a refresh of the catalogue, which can have tens of thousands of tables.
	surveyTimeout = 2 * time.Minute
	drainTimeout  = 3 * time.Second
)

// session is one connection to the slot, with the goroutines that depend on it. An error in any of them ends all, and
// the next session resumes from the slot's confirmed LSN.
type session struct {
	*Reader
	wal *replication
	// shardEncoding is empty, and decoder nil, if the database is in UTF-8.
	shardEncoding pg.Encoding
	decoder       *pg.Decoder
	// history is as it was when the session began. historian keeps Kafka's up to date.
	history   broker.History
	historian *historian
	// resent is the last commit in Kafka until the slot has sent it again, and then zero. See continuity.go.
	resent    schema.Commit
	producer  *producer
	schemas   *schemas
	catalogue *catalogue
	invisible invisibleCommits
	// markers holds a *marker for each nonce that the stream has yet to reach.
	markers sync.Map
	notes   *conflict.Notes
	// window is set from before a chunk is read until it is published.
	window atomic.Pointer[window]
	// repairing and completing are set while rows are read by key, for the backfill queue and for incomplete.
	repairing, completing atomic.Pointer[watch]
	incomplete            *incompleteRows
	// partitionsQueued is set when the queue has a new backfill of partitions. See givesWay.
	partitionsQueued atomic.Bool
	// catchingUp is set while the stream reads a backlog.
	catchingUp atomic.Bool

	// shortSessions counts the sessions just before this one that each failed soon after they began to stream.
	shortSessions int

	wake, backfillsQueued, compareRequested chan struct{}
	// beats carries streamed heartbeats, to be recorded in the history.
	beats chan schema.Progress
}

// open takes the shard's lock, establishes the era and starts replication.
func (r *Reader) open(ctx context.Context, pulse *telemetry.Pulse) (_ *session, err error) {
	pulse.Rest()
	leave, err := r.Admission.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	pulse.Beat()
	s := &session{
		Reader: r, notes: conflict.NewNotes(r.Config, r.Shard, r.Fleet.Placement), beats: make(chan schema.Progress, 1),
		wake: make(chan struct{}, 1), backfillsQueued: make(chan struct{}, 1), compareRequested: make(chan struct{}, 1),
		incomplete: newIncompleteRows(),
	}
	if s.wal, err = connect(ctx, r.Shard); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.wal.close()
		}
	}()
	s.shardEncoding = s.wal.encoding()
	if s.decoder, err = r.Shard.Decoder(s.shardEncoding); err != nil {
		return nil, err
	}
	if err := withQueryTimeout(ctx, s.wal.takeReaderLock); err != nil {
		return nil, err
	}
	r.Seat.Set(control.Reading)
	if err := withQueryTimeout(ctx, s.mend); err != nil {
		return nil, err
	}
	s.raiseFence(ctx)
	if err := withQueryTimeout(ctx, s.Shard.NoteStarting); err != nil {
		return nil, err
	}
	partitions, err := s.establishEra(ctx)
	if err != nil {
		return nil, err
	}
	s.producer = newProducer(r, s.historian, partitions, pulse)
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
	return s, r.Shard.NoteStreaming(limited)
}

func (s *session) run(ctx context.Context) error {
	s.Log.Info().Uint64("era", s.history.Era).Stringer("lsn", s.wal.acknowledged()).Msg("streaming")
	reading.WithLabelValues(s.Shard.Name).Set(1)
	defer reading.WithLabelValues(s.Shard.Name).Set(0)
	defer s.wal.close()
	defer s.incomplete.close()

	// The producer outlives the rest, to store what has been read.
	producing, stopProducing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopProducing()
	go s.producer.run(producing)

	stream := newStream(s)
	g, working := errgroup.WithContext(ctx)
	for _, task := range []func(context.Context) error{
		s.producer.watch, stream.run, s.wal.keepAlive, s.heartbeat, s.recordBeats, s.backfill, s.compareShards,
		stream.announceCatalogue, s.noteProgress, s.completeRows, s.catalogue.repairs.run, s.handOver,
	} {
		g.Go(func() error { return task(working) })
	}
	err := g.Wait()

	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	drainErr := s.drain(draining)
	switch {
	case errors.Is(err, errUnpublished):
		s.wal.close()
		// Drop the useless slot. The next session makes a new one, in a new era, and targets are backfilled.
		return errors.Join(err, withQueryTimeout(ctx, s.Shard.DropSlot))
	case !errors.Is(err, errPaused):
		return err
	case drainErr != nil:
		return drainErr
	}
	s.Log.Info().Msg("paused")
	return s.recordDrained(draining, stream.lastBeat)
}

// drain stores and acknowledges as much as it can, so that the next session repeats as little as possible.
func (s *session) drain(ctx context.Context) error {
	if err := s.producer.awaitStored(ctx); err != nil {
		return err
	}
	snapshot, err := s.Shard.Snapshot(ctx)
	if err != nil {
		return err
	}
	s.invisible.forget(snapshot)
	lsn, err := s.acknowledgeable(ctx)
	if err != nil {
		return err
	}
	if err := s.Shard.AllowAcknowledging(ctx, s.history.Era, lsn); err != nil {
		return err
	}
	if err := s.wal.acknowledge(lsn); err != nil {
		return err
	}
	// This spares the next session its search of the changes topic.
	return s.historian.write(ctx, func(h *broker.History) { h.Final = true })
}

func withQueryTimeout(ctx context.Context, query func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return query(ctx)
}
