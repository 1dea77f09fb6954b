package elastic

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/telemetry"
)

var (
	expungeFailures = telemetry.Counter("search_expunge_failures_total",
		"Failed attempts to merge away deleted and replaced documents.")
	expungedAt = telemetry.Gauge("search_expunged_timestamp_seconds",
		"When this process last merged away deleted and replaced documents.")
)

const (
	// expungeEvery is the time between passes. Old values must be gone within a day, and a pass can miss what was
	// deleted just before it, so two passes must fit in that day.
	expungeEvery = 8 * time.Hour
	// expungeLease is how long other processes wait after one has begun a pass, before they take it to have failed.
	expungeLease = time.Hour
	// expungeCheck is how often a process reads the schedule.
	expungeCheck = time.Minute
)

// Maintain expunges old versions of documents, if that is due. The schedule is kept in the cluster,
// so that a restart does not postpone a pass and only one process runs it.
func (t *Target) Maintain(ctx context.Context) (again time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, expungeEvery)
	defer cancel()
	expungeFailures.WithLabelValues() // exports the zero from which an alert sees the first failure
	started, due := time.Now(), false
	err = t.editRegistry(ctx, func(r *registry) error {
		due = !started.Before(r.ExpungeAt)
		if !due {
			return errStopEarly
		}
		r.ExpungeAt = started.Add(expungeLease)
		return nil
	})
	if errors.Is(err, errStopEarly) {
		return expungeCheck, nil
	}
	if err == nil {
		err = t.expunge(ctx, started)
	}
	// An outage that hides the schedule is not a failed pass.
	if due && err != nil && !errors.Is(err, context.Canceled) {
		expungeFailures.WithLabelValues().Inc()
	}
	return expungeCheck, err
}

// expunge rewrites each segment that holds an old version, and schedules the next pass. A merge only drops versions
// from before the last Lucene commit, so a flush comes first. The old files stay on disk while a searcher has them
// open, so a refresh comes last.
func (t *Target) expunge(ctx context.Context, started time.Time) error {
	for _, operation := range []string{
		"_refresh", "_flush?force=true", "_forcemerge?only_expunge_deletes=true", "_refresh",
	} {
		if err := t.onEveryShard(ctx, "/"+t.names.all()+"/"+operation); err != nil {
			return fmt.Errorf("expunge old documents: %s: %w", operation, err)
		}
	}
	expungedAt.WithLabelValues().SetToCurrentTime()
	return t.editRegistry(ctx, func(r *registry) error {
		r.ExpungeAt = started.Add(expungeEvery)
		return nil
	})
}
