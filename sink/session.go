package sink

import (
	"context"
	"errors"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/retry"
)

const (
	// After this long without a fetch, the topic could have been replaced without an error to show it.
	blindLimit   = 3 * time.Second
	viewsRecheck = time.Second
	// applyTimeout ends a call to a store that has gone silent. A sweep of a large store can take minutes.
	applyTimeout = 2 * time.Minute
	sweepTimeout = 6 * time.Hour
)

// reading is one unbroken pass over some partitions: fetching, building and applying overlap,
// and any error ends all three.
type reading struct {
	*Consumer
	views      *views
	partitions map[int]*partition
	batch      *builder
	progressed func()
}

func (c *Consumer) read(ctx context.Context, assignment broker.Assignment, progressed func()) error {
	r := &reading{Consumer: c, progressed: progressed, partitions: map[int]*partition{}, batch: newBuilder(c.Target.Pace().Pack)}
	loading, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	if err := r.resume(loading, assignment.Partitions); err != nil {
		return err
	}
	from := map[int]int64{}
	for id, p := range r.partitions {
		from[id] = p.read
	}
	fetches, batches, applied := make(chan []*broker.Fetched), make(chan *sealed), make(chan struct{}, 1)
	errands := newErrands(c, assignment.Commit)
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return c.Kafka.Follow(ctx, c.Kafka.Changes, from, fetches) })
	g.Go(func() error { return r.build(ctx, fetches, batches, applied) })
	g.Go(func() error { return r.apply(ctx, batches, applied, errands) })
	g.Go(func() error { return errands.run(ctx) })
	g.Go(func() error { return r.watchViews(ctx) })
	return g.Wait()
}

// build lets the batch grow for as long as the target is busy, so batching adds no wait when it is idle.
func (r *reading) build(ctx context.Context, fetches <-chan []*broker.Fetched, batches chan<- *sealed, applied <-chan struct{}) error {
	pacer := pacer{Pace: r.Target.Pace()}
	var unread []*broker.Fetched
	lastFetch, idle, timer := time.Now(), true, time.NewTimer(0)
	for {
		var err error
		if unread, err = r.fill(ctx, unread, &pacer); err != nil {
			return err
		}
		var due <-chan time.Time
		if len(r.batch.touched) > 0 && (idle || pacer.full(r.batch)) {
			wait := pacer.wait(r.batch)
			if wait <= 0 {
				pacer.sealing(r.batch)
				if err := handOver(ctx, r.batch.seal(), idle, batches, applied); err != nil {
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
			if time.Since(lastFetch) > blindLimit {
				if err := r.checkLog(ctx); err != nil {
					return err
				}
			}
			lastFetch = time.Now()
		case <-applied:
			idle = true
		case <-due:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// handOver waits for the batch before, unless that is known to be applied.
func handOver(ctx context.Context, batch *sealed, idle bool, batches chan<- *sealed, applied <-chan struct{}) error {
	if !idle {
		select {
		case <-applied:
		case <-ctx.Done():
		}
	}
	select {
	case batches <- batch:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// fill reads fetched records into the batch until it is full, and returns those that are left.
func (r *reading) fill(ctx context.Context, unread []*broker.Fetched, pacer *pacer) ([]*broker.Fetched, error) {
	for len(unread) > 0 && !pacer.full(r.batch) {
		p := r.partitions[unread[0].Partition]
		if err := r.batch.read(unread[0], func(record *broker.Record) error { return p.accept(ctx, record) }); err != nil {
			return nil, err
		}
		pacer.behind = unread[0].More
		r.batch.touch(p)
		if unread[0].Empty() {
			unread = unread[1:]
		}
	}
	return unread, nil
}

func (r *reading) apply(ctx context.Context, batches <-chan *sealed, applied chan<- struct{}, errands *errands) error {
	name, offsets := r.Target.Name(), map[int]int64{}
	changes, repeats, seconds := changesApplied.WithLabelValues(name), repeatsDropped.WithLabelValues(name), applySeconds.WithLabelValues(name)
	for {
		select {
		case batch := <-batches:
			started := time.Now()
			if err := r.applyOne(ctx, &batch.Batch); err != nil {
				return err
			}
			batch.release()
			applied <- struct{}{}
			seconds.Observe(time.Since(started).Seconds())
			changes.Add(float64(batch.changes))
			repeats.Add(float64(batch.repeats))
			errands.add(batch)
			if batch.reshaped && r.Reshaped != nil {
				r.Reshaped()
			}
			r.progressed()
			maps.Copy(offsets, batch.offsets)
			if r.caughtUp(offsets) {
				return errCaughtUp
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (r *reading) applyOne(ctx context.Context, batch *Batch) error {
	timeout := applyTimeout
	for _, work := range batch.Work {
		if len(work.Sweeps) > 0 {
			timeout = sweepTimeout
		}
	}
	r.views.turn.Lock()
	defer r.views.turn.Unlock()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := r.Target.Apply(ctx, batch); err != nil || r.Tracker == nil {
		return err
	}
	return r.track(maps.Clone(r.Tracker.Stored()), batch.Checkpoints)
}

// track gives the Tracker a set with these checkpoints added.
func (r *reading) track(stored checkpoint.Set, checkpoints []Checkpoint) error {
	if r.Tracker == nil {
		return nil
	}
	for _, c := range checkpoints {
		if err := stored.Add(c.Partition, c.Ledger); err != nil {
			return err
		}
	}
	r.Tracker.Store(stored)
	return nil
}

var errCaughtUp = errors.New("the target has caught up")

// caughtUp compares the offsets that have been applied with Until.
func (r *reading) caughtUp(offsets map[int]int64) bool {
	for partition, span := range r.Until {
		if next, applied := offsets[partition]; !applied || next < span.Next {
			return false
		}
	}
	return r.Until != nil
}

// watchViews ends the reading when setup or a rebuild has added or removed a view.
func (r *reading) watchViews(ctx context.Context) error {
	for {
		if err := retry.Sleep(ctx, viewsRecheck); err != nil {
			return err
		}
		if err := r.views.requireUnchanged(ctx); err != nil {
			return err
		}
	}
}
