package elastic

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/shardstream/shardstream/internal/telemetry"
)

var (
	expungeFailures = telemetry.Counter("search_expunge_failures_total", "Failed attempts to merge away deleted and replaced documents.")
	expungedAt      = telemetry.Gauge("search_expunged_timestamp_seconds", "When this process last merged away deleted and replaced documents.")
)

const (
	// A pass misses what was deleted just before it, so two must fit in the day that is promised.
	expungeEvery = 8 * time.Hour
	// expungeClaim is how long other processes leave a pass to the one that began it.
	expungeClaim = time.Hour
	expungeCheck = time.Minute
)

// eraser runs one pass at a time in the background, since a merge can take hours.
type eraser struct {
	mu      sync.Mutex
	checked time.Time
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (e *eraser) tick(pass func(context.Context) error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.cancel != nil || time.Since(e.checked) < expungeCheck {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), expungeEvery)
	e.checked, e.cancel = time.Now(), cancel
	e.running.Go(func() {
		if err := pass(ctx); err != nil && !errors.Is(err, context.Canceled) {
			expungeFailures.WithLabelValues().Inc()
		}
		cancel()
		e.mu.Lock()
		defer e.mu.Unlock()
		e.cancel = nil
	})
}

func (e *eraser) stop() {
	e.mu.Lock()
	if e.cancel != nil {
		e.cancel()
	}
	e.mu.Unlock()
	e.running.Wait()
}

// expungeIfDue keeps its schedule in the cluster, so that restarts do not put it off and only one process acts.
func (t *Target) expungeIfDue(ctx context.Context) error {
	started := time.Now()
	err := t.editRegistry(ctx, func(r *registry) error {
		if started.Before(r.ExpungeAt) {
			return errEnough
		}
		r.ExpungeAt = started.Add(expungeClaim)
		return nil
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := t.expunge(ctx); err != nil {
		return err
	}
	expungedAt.WithLabelValues().SetToCurrentTime()
	return t.editRegistry(ctx, func(r *registry) error {
		r.ExpungeAt = started.Add(expungeEvery)
		return nil
	})
}

// expunge rewrites each segment that holds an old version. A merge drops only those below the last commit,
// and the old files stay for as long as a reader has them open, hence the flush before and the refresh after.
func (t *Target) expunge(ctx context.Context) error {
	for _, operation := range []string{"_refresh", "_flush?force=true", "_forcemerge?only_expunge_deletes=true", "_refresh"} {
		if err := t.onEveryShard(ctx, "/"+t.names.all()+"/"+operation); err != nil {
			return err
		}
	}
	return nil
}
