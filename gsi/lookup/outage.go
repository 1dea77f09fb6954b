package lookup

import (
	"context"
	"slices"
	"time"

	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/retry"
)

const (
	// A claim waits up to logEndWait for Kafka to name the end of the log, and for the store to get there.
	logEndWait = 2 * time.Second
	logEndPoll = 50 * time.Millisecond
)

// logEnd is where each partition of the log ended at some time.
type logEnd = traffic.Reply[[]broker.Span]

// ClaimsCover tells whether a new claim may be granted although the index lags, as it does while a shard is down.
//
// A row takes its key under a claim, and that claim stays until the row's entry replaces it: it cannot lapse unless the
// index has caught up with every shard. So every key that a shard has committed has an entry or a claim, however late
// the shard's changes are. That holds only if
//
//   - the index lacks nothing but changes: it was complete, no partition has brought rows, and no shard is known to
//     have lost a commit;
//   - the store has lost no claims since it last heard from the shard, as it may have if it was restored or promoted;
//   - the store has read the log to its end, or else it is the store that lags, and perhaps for that reason.
func (l *Location) ClaimsCover(ctx context.Context, started time.Time, maxStaleness time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, logEndWait)
	defer cancel()
	w, freshSince := l.watched, started.Add(-maxStaleness)
	covered, since := false, l.since
	err := retry.Poll(ctx, logEndPoll, func() (done bool, err error) {
		ix, err := w.stateOf(ctx, l.definition, since)
		if err != nil {
			return false, err
		}
		unbroken, err := w.unbrokenSince.Since(ctx, l.since)
		if err != nil || !ix.lacksOnlyChangesAfter(unbroken.Value, freshSince) {
			return true, err
		}
		since = time.Now()
		covered, err = l.hasReachedLogEnd(ctx, ix, freshSince)
		return covered, err
	})
	return covered && err == nil
}

// lacksOnlyChangesAfter tells whether all that keeps the index from being complete is changes committed after a time.
func (ix *indexState) lacksOnlyChangesAfter(after, freshSince time.Time) bool {
	return !slices.ContainsFunc(ix.sources, func(s sourceState) bool {
		switch {
		case s.Arriving, s.Paused != "":
			return true
		case !s.HasAllRows:
			return s.view == "" || !ix.checkpoints.CompleteUntilSlotLost(s.view, s.name).After(after)
		}
		return s.time.Before(freshSince) && !s.time.After(after)
	})
}

// hasReachedLogEnd compares the store with an end that was read since a time. The latest may be too new for a store
// that is keeping up, so the last one that it reached counts too.
func (l *Location) hasReachedLogEnd(ctx context.Context, ix *indexState, since time.Time) (bool, error) {
	latest, err := l.finder.logEnd.Since(ctx, since)
	if err != nil {
		return false, err
	}
	if time.Since(latest.Asked) > time.Since(since)/2 {
		l.finder.logEnd.Refresh() // early, so that a steady flow of claims never waits for it
	}
	for _, end := range []*logEnd{&latest, l.watched.reached.Load()} {
		if end != nil && !end.Asked.Before(since) && ix.checkpoints.Reach(end.Value) {
			l.watched.reached.Store(end)
			return true, nil
		}
	}
	return false, nil
}
