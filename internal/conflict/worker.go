package conflict

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
)

const (
	// Each worker rests restFactor times as long as it has worked, times the number of shards. So the load of all
	// workers together does not grow with the fleet. Deletes wait for at most maxRest. Writes and scans, for which no
	// target waits, wait for up to a second for each shard if that is longer.
	restFactor = 20
	maxRest    = 15 * time.Second
	// checkInterval is how often an idle worker rechecks its findings, and looks in memory for new tables or a new
	// placement.
	checkInterval = 3 * time.Second
	// copiesInterval is the least time between two comparisons of reference tables.
	copiesInterval = 30 * time.Second
)

// Stream is what a Worker needs of its shard's capture.
type Stream interface {
	// CatchUp returns once the stream has passed all that the shard had committed before the call, DDL included.
	CatchUp(ctx context.Context) error
	// AwaitStored returns once Kafka has all that the stream had published before the call.
	AwaitStored(ctx context.Context) error
	// IsBehind tells whether the stream is reading a backlog.
	IsBehind() bool
	// Shapes lists the relations that are captured from the shard.
	Shapes() []*source.Shape
}

// Worker compares what one shard publishes with the other shards. It runs in that shard's capture session.
//
// Whenever this shard publishes an identity that another holds, the worker either reports a collision or has the other
// shard publish its row again. The alternative is for each shard to follow the others' records, but that would take a
// consumer of the whole topic for each shard.
type Worker struct {
	*Fleet
	Notes  *Notes
	Stream Stream
	// Requested receives a value when a command has made a Request.
	Requested <-chan struct{}
	Log       zerolog.Logger

	findings map[findingKey]storedFinding
	// down has the time at which each shard last failed to answer.
	down      map[string]time.Time
	belonging belongingKeys
	// planned is the versions that planScans last stored. placedSum caches the digest of the placement in placed.
	planned   map[string]string
	placed    *control.Placement
	placedSum [sha256.Size]byte
	// queued is set while the queue or the scans may have work. Until retryUntil the worker checks them anyway, since
	// work that failed may come due.
	queued                                              bool
	retryUntil, recheckAt, copiesAt, writesAt, warnedAt time.Time
}

// Run works until the context ends, and retries after any failure. If the shard has no peers, it returns at once.
func (w *Worker) Run(ctx context.Context) {
	if len(w.Notes.peers) == 0 {
		return
	}
	retry.Supervise(ctx, func() error { return w.run(ctx) }, func(err error) { w.retryLater(ctx, err) })
}

func (w *Worker) run(ctx context.Context) error {
	if err := w.load(ctx); err != nil {
		return err
	}
	// The first rest lets the stream start undisturbed.
	rested := time.After(checkInterval)
	for err := w.serve(ctx); ; {
		if err != nil {
			return err
		}
		// New notes wake an idle worker, but do not shorten the rest of one that has been working.
		var stored <-chan struct{}
		if !w.queued {
			stored = w.Notes.stored
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.Requested:
			err = w.serve(ctx)
			continue
		case <-stored:
			w.queued = true
		case <-rested:
		}
		var rest time.Duration
		rest, err = w.work(ctx)
		rested = time.After(rest)
	}
}

func (w *Worker) load(ctx context.Context) error {
	stored, err := readFindings(ctx, w.Notes.shard)
	if err != nil {
		return err
	}
	// Entries that an earlier session put off may not be due yet.
	w.findings, w.down, w.queued = map[findingKey]storedFinding{}, map[string]time.Time{}, true
	w.retryUntil = time.Now().Add(2 * retryPause)
	for _, r := range stored {
		w.findings[r.findingKey] = r
	}
	w.refreshPlacement(ctx)
	return w.Notes.forgetRemovedPeers(ctx)
}

// restAfter returns how long to rest after work that began at the given time.
func (w *Worker) restAfter(started time.Time) time.Duration {
	return restFactor * time.Duration(len(w.Shards)) * time.Since(started)
}

// work does one unit of each kind of work that is due, and returns how long to rest. If none is due, it runs no query.
func (w *Worker) work(ctx context.Context) (rest time.Duration, err error) {
	if err := w.planScans(ctx); err != nil {
		return 0, err
	}
	if now := time.Now(); now.After(w.recheckAt) {
		if err := w.recheck(ctx); err != nil {
			return 0, err
		}
		w.recheckAt = time.Now().Add(min(maxRest, w.restAfter(now)))
	}
	if now := time.Now(); now.After(w.copiesAt) {
		if err := w.compareCopies(ctx); err != nil {
			return 0, err
		}
		w.copiesAt = time.Now().Add(min(max(copiesInterval, w.restAfter(now)), 10*copiesInterval))
	}
	if !w.queued && time.Now().After(w.retryUntil) {
		return checkInterval, nil
	}
	return w.workQueued(ctx)
}

// workQueued handles the next entries, and takes one step of a scan. Writes and scans also wait while the stream is
// behind, since they would take CPU from it.
func (w *Worker) workQueued(ctx context.Context) (rest time.Duration, err error) {
	started := time.Now()
	onlyUrgent := w.Stream.IsBehind() || started.Before(w.writesAt)
	if w.queued, err = w.handleNext(ctx, cutoff{onlyUrgent: onlyUrgent}); err != nil {
		return 0, err
	}
	// Trimming deletes would cost the peers a backfill. So while many are queued, rest only as long as the work took.
	if w.queued {
		if hurry, err := w.Notes.fillingUp(ctx, w.reachablePeers()); hurry || err != nil {
			return time.Since(started), err
		}
	}
	if onlyUrgent {
		w.queued = true
		return min(maxRest, max(time.Second, w.restAfter(started))), nil
	}
	scans, err := w.openScans(ctx)
	if err == nil && len(scans) > 0 {
		w.queued = true
		_, err = w.newRound([]string{scans[0].Table}, nil).step(ctx, &scans[0])
	}
	if !w.queued {
		return checkInterval, err
	}
	rest = w.restAfter(started)
	w.writesAt = time.Now().Add(min(rest, max(maxRest, time.Duration(len(w.Shards))*time.Second)))
	return min(maxRest, rest), err
}

// retryLater schedules another attempt at work that failed, and logs the cause at most once a minute. A nil cause is
// ignored.
func (w *Worker) retryLater(ctx context.Context, cause error) {
	if cause == nil || ctx.Err() != nil {
		return
	}
	w.retryUntil = time.Now().Add(downPause + 2*maxRest)
	if time.Since(w.warnedAt) > time.Minute {
		w.warnedAt = time.Now()
		w.Log.Warn().Err(cause).Msg("could not compare rows with another shard; will try again")
	}
}

// refreshPlacement asks for the latest placement. It keeps the last one if neither the control database nor the shards
// answer.
func (w *Worker) refreshPlacement(ctx context.Context) {
	if w.Placement.Placement().Spec != nil {
		_ = w.Placement.Refresh(ctx) // the Watcher's own loop reports an outage
	}
}
