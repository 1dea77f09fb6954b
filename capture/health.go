package capture

import (
	"context"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
)

const (
	// noteInterval is the time between a session's notes of progress. It is well below source.StallLimit.
	noteInterval = 4 * time.Second
	// After loopLength sessions in a row that each failed within noteInterval, the next must outlast that before it
	// counts as progress. Such sessions may each stream a little, and yet never get their work done.
	loopLength = 2
)

// noteProgress records on the shard that the session is getting somewhere, for as long as it is. That, and not a new
// connection, is what clears the last error: a session may fail at the same place as all before it.
func (s *session) noteProgress(ctx context.Context) error {
	state, err := s.Shard.State(ctx)
	if err != nil {
		return err
	}
	if s.shortSessions >= loopLength {
		if err := retry.Sleep(ctx, noteInterval); err != nil {
			return err
		}
	}
	lsn, beat, rounds := state.Acknowledged, s.history.Beat, uint64(0)
	started := time.Now()
	for {
		err := retry.Poll(ctx, time.Second, func() (bool, error) {
			storedLSN, storedRounds := s.producer.storedLSN(), s.producer.storedRounds.Load()
			advanced := storedLSN > lsn
			if !advanced && storedRounds == rounds {
				return false, nil
			}
			noted, err := s.Shard.NoteProgress(ctx, s.history.Era, beat, advanced)
			if noted != 0 {
				lsn, beat, rounds = max(lsn, storedLSN), noted, storedRounds
			}
			// A session's first records come before it has advanced, and must not delay the note that it has.
			return noted != 0 && (advanced || time.Since(started) > noteInterval), err
		})
		if err != nil {
			return err
		}
		if err := retry.Sleep(ctx, noteInterval); err != nil {
			return err
		}
	}
}

// stuck is called for each chunk that could not be read. It returns an error once none could for source.StallLimit,
// so that status shows the backfill as failing.
func (j *job) stuck(ctx context.Context, shape *source.Shape, cause error) error {
	if j.stuckSince.IsZero() {
		j.stuckSince = time.Now()
	}
	if time.Since(j.stuckSince) < source.StallLimit {
		return nil
	}
	blocker, err := pg.BlockerOfReads(ctx, j.session.Shard, source.LeafOIDs(shape))
	switch {
	case err != nil:
		return err
	case blocker != nil:
		return fmt.Errorf("%w; %w", source.ErrWaiting, source.LockedBy(blocker))
	}
	return fmt.Errorf("%w; %w: look for a migration that keeps altering the table, "+
		"or a commit that waits for a synchronous standby", source.ErrWaiting, cause)
}
