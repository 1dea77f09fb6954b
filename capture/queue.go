package capture

import (
	"context"
	"errors"
	"slices"
	"time"
)

const (
	// turn is how long a backfill runs before others in the queue get theirs, so a repair need not wait for a first load.
	turn                = 5 * time.Second
	failedBackfillPause = 3 * time.Second
)

// backfill works through the shard's queue. One that fails does not hold up the others, or the stream.
func (s *session) backfill(ctx context.Context) error {
	jobs := map[int64]*job{}
	for {
		queue, err := s.Shard.OpenBackfills(ctx)
		if err != nil {
			return err
		}
		// Whole tables go one at a time: the first is of use sooner, and targets hold fewer open.
		var wholeTaken, worked bool
		next := map[int64]*job{}
		for _, entry := range queue {
			j := jobs[entry.ID]
			if j == nil {
				j = newJob(s, entry)
			}
			next[entry.ID] = j
			if whole := len(entry.Keys) == 0; time.Now().Before(j.notBefore) || whole && wholeTaken {
				continue
			}
			wholeTaken, worked = wholeTaken || len(entry.Keys) == 0, true
			if err := s.takeTurn(ctx, j); err != nil {
				return err
			}
		}
		if jobs = next; worked {
			continue
		}
		select {
		case <-s.backfillsQueued:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *session) takeTurn(ctx context.Context, j *job) error {
	if !slices.Contains(s.catalogue.names, j.Table) {
		// A table that comes back is loaded from the start.
		return s.Shard.SaveBackfill(ctx, &j.Backfill, true)
	}
	err := j.run(ctx, time.Now().Add(turn))
	if _, ends := errors.AsType[fatal](err); err == nil || ends || ctx.Err() != nil {
		return err
	}
	s.Log.Error().Err(err).Str("table", j.Table).Int64("backfill", j.ID).Msg("backfill failed; will try again")
	j.notBefore = time.Now().Add(failedBackfillPause)
	return s.Shard.FailBackfill(ctx, j.ID, err)
}
