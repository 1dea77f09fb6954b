package capture

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/source"
)

const (
	// timeSlice is how long a backfill runs before the next in the queue does. So a small repair need not wait for the
	// first load of a large table.
	timeSlice           = 5 * time.Second
	failedBackfillPause = 3 * time.Second
)

// backfill works through the shard's queue of backfills. One that fails is retried later, and holds up neither the
// others nor the stream.
func (s *session) backfill(ctx context.Context) error {
	defer s.Credit.Forget(s.Shard.Name)
	jobs := map[int64]*job{}
	for {
		s.partitionsQueued.Store(false)
		queue, err := s.Shard.OpenBackfills(ctx)
		if err != nil {
			return err
		}
		if queue, err = s.dropCovered(ctx, queue); err != nil {
			return err
		}
		// Backfills of whole tables run one at a time. The first table is then usable sooner, and targets have fewer
		// backfills open.
		var ranWholeTable, worked bool
		next := map[int64]*job{}
		for _, entry := range partitionsFirst(queue) {
			j := jobs[entry.ID]
			if j == nil {
				j = newJob(s, entry)
			}
			next[entry.ID] = j
			waits := entry.Deferred || time.Now().Before(j.notBefore)
			if waits || entry.Whole() && ranWholeTable || worked && j.givesWay() {
				continue
			}
			ranWholeTable, worked = ranWholeTable || entry.Whole(), true
			if err := s.runTimeSlice(ctx, j); err != nil {
				return err
			}
		}
		jobs = next
		if worked {
			continue
		}
		select {
		case <-s.backfillsQueued:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// dropCovered finishes each backfill whose work an earlier one will do, provided that neither has begun. It returns the
// rest. Without it, one migration could cause as many backfills as its table has partitions.
func (s *session) dropCovered(ctx context.Context, queue []source.Backfill) (kept []source.Backfill, err error) {
	for _, entry := range queue {
		covers := func(earlier source.Backfill) bool {
			return earlier.Era == 0 && earlier.Table == entry.Table && earlier.Whole() &&
				(earlier.Target == "" || earlier.Target == entry.Target) && (!earlier.IfMissing || entry.IfMissing)
		}
		if entry.Era != 0 || !entry.Whole() || !slices.ContainsFunc(kept, covers) {
			kept = append(kept, entry)
		} else if err := s.Shard.SaveBackfill(ctx, &entry, true); err != nil {
			return nil, err
		}
	}
	return kept, nil
}

// runTimeSlice runs a job for one timeSlice, and records its failure if it fails. It returns only errors that end the
// session. A job fails with source.ErrOtherFile if this process cannot know its table, having another configuration
// file than the last setup.
func (s *session) runTimeSlice(ctx context.Context, j *job) error {
	current, err := s.catalogue.current.Load(), source.ErrOtherFile
	entry, _ := s.Config.Table(j.Table)
	switch captured := s.Shard.Captures(s.Config, j.Table) && !slices.Contains(current.notSetUp, j.Table); {
	case !captured && (current.applied || j.Era != 0 || !j.IfMissing):
		// Drop the backfill. If the table is captured again later, it is loaded from the start.
		return s.Shard.SaveBackfill(ctx, &j.Backfill, true)
	case !captured:
	case current.applied || len(current.byTable[j.Table]) > 0 || !entry.Matched && entry.Schemas == "":
		if err = s.Fences.Require(ctx, s.Shard, j.Table); err == nil {
			err = j.run(ctx, time.Now().Add(timeSlice))
		}
	}
	if _, ends := errors.AsType[fatal](err); err == nil || ends || ctx.Err() != nil {
		return err
	}
	s.Log.Error().Err(err).Str("table", j.Table).Int64("backfill", j.ID).Msg("backfill failed; will try again")
	j.notBefore = time.Now().Add(failedBackfillPause)
	return s.Shard.FailBackfill(ctx, j.ID, err)
}
