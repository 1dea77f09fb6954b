package capture

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

const (
	// repairTime bounds how long one refresh spends on repairs, since heartbeats wait for it.
	repairTime     = 2 * time.Second
	maxRepairPause = 16 * time.Second
)

// mend upgrades the pipeline's schema, and repairs it and the publication. It runs before the era is established, since
// it drops the slot if changes may have been lost. See source.Integrity.
func (s *session) mend(ctx context.Context) error {
	if err := s.Shard.Migrate(ctx); err != nil {
		return err
	}
	mended, err := s.Shard.Mend(ctx)
	for _, failure := range mended {
		s.Log.Warn().Str("precondition", failure.Precondition.Name).Str("cause", failure.Cause).Msg("mended")
	}
	return err
}

// survey reads the shapes, after repairing the publication as far as it can. A repair adds a new table that a pattern
// matches, sets a new partition's replica identity, or puts back or takes out a table. upToDate is set if none was
// needed. A failure of the shard as a whole ends the session, and the next one mends it.
func (c *catalogue) survey(ctx context.Context) (survey *source.Survey, upToDate bool, err error) {
	s := c.session
	if err := s.Shard.RequireIntact(ctx); err != nil {
		return nil, false, err
	}
	if survey, err = s.Shard.Survey(ctx, s.Config); err != nil {
		return nil, false, err
	}
	if err := s.Shard.RecordSkipped(ctx, survey); err != nil {
		return nil, false, err
	}
	repairs, err := s.Shard.PublicationRepairs(ctx, survey)
	if err != nil || len(repairs) == 0 {
		clear(c.failed)
		return survey, true, err
	}
	repaired, started := false, time.Now()
	for _, statements := range repairs {
		for i := 0; i < len(statements) && time.Since(started) < repairTime && c.tryRepair(ctx, statements[i]); i++ {
			repaired = true
		}
	}
	if repaired {
		survey, err = s.Shard.Survey(ctx, s.Config)
	}
	return survey, false, err
}

// backoff says when a statement that has failed may be tried again, and how long the last pause was.
type backoff struct {
	pause time.Duration
	until time.Time
}

// tryRepair runs a statement, unless it failed recently. It backs off because the application's queries queue behind
// each attempt to get the statement's lock.
func (c *catalogue) tryRepair(ctx context.Context, statement string) (done bool) {
	last := c.failed[statement]
	if time.Now().Before(last.until) {
		return false
	}
	err := pg.Exec(ctx, c.session.Shard, statement)
	if err == nil {
		delete(c.failed, statement)
		return true
	}
	pause := min(max(heartbeatInterval/2, 2*last.pause), maxRepairPause)
	c.failed[statement] = backoff{pause, time.Now().Add(pause)}
	c.session.Log.Warn().Err(err).Str("statement", statement).Msg("will try again")
	return false
}
