package sink

import (
	"context"
	"errors"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/checkpoint"
)

const (
	// After logRecheck without a fetch, the topic could have been replaced with no error to show it.
	logRecheck   = 3 * time.Second
	viewsRecheck = time.Second
	// viewsPerSecond is how many of a Stamped target's views are checked for loss, on average.
	viewsPerSecond = 20
	// applyTimeout ends a call to a store that has gone silent. A sweep of a large store can take far longer.
	applyTimeout = 2 * time.Minute
	sweepTimeout = 6 * time.Hour
)

// session reads some partitions from their stored checkpoints until the first error. Its three stages overlap:
// Kafka is fetched, the next batch is built, and the target applies the batch before. An error ends all three,
// and the next session trusts nothing that this one had in memory.
type session struct {
	*Consumer
	views      *views
	partitions map[int]*partition
	batch      *builder
	background *background
	// scan is the sweep that is being done in steps, or nil. See sweeper.go.
	scan *scan

	// The builder sends each batch to sealed, and hears on applied when the target is idle again.
	sealed  chan *pendingBatch
	applied chan struct{}
}

// runSession calls progressed after each batch.
func (c *Consumer) runSession(ctx context.Context, assignment broker.Assignment, progressed func()) error {
	s := &session{
		Consumer: c, partitions: map[int]*partition{},
		batch: newBuilder(c.Target.Pace().Pack), background: newBackground(c, assignment.Commit),
		sealed: make(chan *pendingBatch), applied: make(chan struct{}, 1),
	}
	loading, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	if err := s.resume(loading, assignment.Partitions); err != nil {
		return err
	}
	from := map[int]int64{}
	for id, p := range s.partitions {
		from[id] = p.read
	}
	fetches := make(chan []*broker.Fetched)
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return c.Kafka.Follow(ctx, c.Kafka.Changes, from, fetches) })
	g.Go(func() error { return s.build(ctx, fetches) })
	g.Go(func() error { return s.apply(ctx, progressed) })
	g.Go(func() error { return s.background.run(ctx) })
	g.Go(func() error { return s.views.watch(ctx) })
	return g.Wait()
}

// build lets the batch grow for as long as the target is busy, so batching adds no wait when it is idle.
func (s *session) build(ctx context.Context, fetches <-chan []*broker.Fetched) error {
	pacer := pacer{Pace: s.views.pace}
	var unread []*broker.Fetched
	lastFetch, idle, timer := time.Now(), true, time.NewTimer(0)
	for {
		var err error
		if unread, err = s.fill(ctx, unread, &pacer); err != nil {
			return err
		}
		s.advanceScan()
		var due <-chan time.Time
		if len(s.batch.touched) > 0 && (idle || pacer.full(s.batch)) {
			wait := pacer.wait(s.batch)
			if wait <= 0 {
				pacer.sealing(s.batch)
				if err := s.submit(ctx, s.batch.seal(), idle); err != nil {
					return err
				}
				idle = false
				continue
			}
			timer.Reset(wait)
			due = timer.C
		}
		more := fetches
		if len(unread) > 0 {
			more = nil
		}
		select {
		case unread = <-more:
			if time.Since(lastFetch) > logRecheck {
				if err := s.checkLog(ctx); err != nil {
					return err
				}
			}
			lastFetch = time.Now()
		case <-s.applied:
			idle = true
		case <-due:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// submit passes a batch to apply. Unless the target is known to be idle, it first waits for the batch before.
func (s *session) submit(ctx context.Context, batch *pendingBatch, idle bool) error {
	if !idle {
		select {
		case <-s.applied:
		case <-ctx.Done():
		}
	}
	select {
	case s.sealed <- batch:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// fill reads fetched records into the batch until it is full, and returns those that are left.
func (s *session) fill(ctx context.Context, unread []*broker.Fetched, pacer *pacer) ([]*broker.Fetched, error) {
	for len(unread) > 0 && !pacer.full(s.batch) {
		p := s.partitions[unread[0].Partition]
		accept := func(record *broker.Record) error { return p.accept(ctx, record) }
		if err := s.batch.read(unread[0], accept); err != nil {
			return nil, err
		}
		pacer.behind = unread[0].More
		s.batch.touch(p)
		if unread[0].Empty() {
			unread = unread[1:]
		}
	}
	return unread, nil
}

// apply gives the target each batch in turn.
func (s *session) apply(ctx context.Context, progressed func()) error {
	name, offsets := s.Target.Name(), map[int]int64{}
	changes, duplicates := changesApplied.WithLabelValues(name), duplicatesDropped.WithLabelValues(name)
	seconds := applySeconds.WithLabelValues(name)
	for sweeping := false; sweeping || !s.caughtUp(offsets); {
		select {
		case batch := <-s.sealed:
			started := time.Now()
			sweeping = batch.scan != nil
			if sweeping && !batch.scan.step.Done {
				batch.Step = &batch.scan.step
			}
			if err := s.applyBatch(ctx, &batch.Batch); err != nil {
				return err
			}
			if sweeping {
				batch.scan.done.Store(batch.scan.step.Done)
			}
			batch.eachPack(Pack.Release)
			s.applied <- struct{}{}
			seconds.Observe(time.Since(started).Seconds())
			changes.Add(float64(batch.changes))
			duplicates.Add(float64(batch.duplicates))
			s.background.add(batch)
			if batch.reshaped && s.Reshaped != nil {
				s.Reshaped()
			}
			progressed()
			maps.Copy(offsets, batch.offsets)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errCaughtUp
}

func (s *session) applyBatch(ctx context.Context, batch *Batch) error {
	timeout := applyTimeout
	if batch.sweeps() {
		timeout = sweepTimeout
	}
	s.Activity.Applying(timeout == sweepTimeout)
	err := s.views.call(ctx, timeout, func(ctx context.Context) error { return s.Target.Apply(ctx, batch) })
	s.Activity.Applied(err)
	if err != nil || s.Tracker == nil {
		return err
	}
	return s.track(maps.Clone(s.Tracker.Stored()), batch.Checkpoints)
}

// track adds checkpoints to a set, and gives that to the Tracker.
func (s *session) track(stored checkpoint.Set, checkpoints []Checkpoint) error {
	for _, c := range checkpoints {
		if err := stored.Add(c.Partition, c.Ledger); err != nil {
			return err
		}
	}
	s.Tracker.Store(stored)
	return nil
}

var errCaughtUp = errors.New("the target has caught up")

// caughtUp compares the offsets that have been applied with Until.
func (s *session) caughtUp(offsets map[int]int64) bool {
	for partition, span := range s.Until {
		if next, applied := offsets[partition]; !applied || next < span.Next {
			return false
		}
	}
	return s.Until != nil
}
