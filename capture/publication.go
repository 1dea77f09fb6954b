package capture

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/internal/source"
)

const (
	// mendingTime bounds how long one look goes on mending, since heartbeats wait for it.
	mendingTime         = 2 * time.Second
	longestMendingPause = 16 * time.Second
)

// survey first mends what it can: a new table that a pattern matches, a new partition's replica identity,
// a table that left the publication or should leave it. It is settled if nothing was left to mend.
func (c *catalogue) survey(ctx context.Context) (survey *source.Survey, settled bool, err error) {
	s := c.session
	if survey, err = s.Shard.Survey(ctx, s.Config); err != nil {
		return nil, false, err
	}
	if err := s.Shard.RecordSkipped(ctx, survey); err != nil {
		return nil, false, err
	}
	repairs, err := c.repairs(ctx, survey)
	if err != nil || len(repairs) == 0 {
		clear(c.failed)
		return survey, true, err
	}
	mended, started := false, time.Now()
	for _, statements := range repairs {
		for i := 0; i < len(statements) && time.Since(started) < mendingTime && c.mend(ctx, statements[i]); i++ {
			mended = true
		}
	}
	if mended {
		survey, err = s.Shard.Survey(ctx, s.Config)
	}
	return survey, false, err
}

// backoff is when a statement that has failed may be tried again.
type backoff struct {
	pause time.Duration
	until time.Time
}

// mend runs a statement, unless it has failed lately: the application queues behind each wait for a lock.
func (c *catalogue) mend(ctx context.Context, statement string) (done bool) {
	last := c.failed[statement]
	if time.Now().Before(last.until) {
		return false
	}
	_, err := c.session.Shard.Exec(ctx, statement)
	if err == nil {
		delete(c.failed, statement)
		return true
	}
	pause := min(max(heartbeatInterval/2, 2*last.pause), longestMendingPause)
	c.failed[statement] = backoff{pause, time.Now().Add(pause)}
	c.session.Log.Warn().Err(err).Str("statement", statement).Msg("will try again")
	return false
}

// repairs lists, for each relation that needs any, the statements to run in order.
func (c *catalogue) repairs(ctx context.Context, survey *source.Survey) (repairs [][]string, err error) {
	shard := c.session.Shard
	for name, shape := range survey.Shapes {
		var statements []string
		switch {
		case !survey.Admits(name):
		case shape.Problem == "" && shape.OID != 0:
			statements = shard.PublishSQL(shape)
		case shape.Published != 0 && shape.BlocksWrites():
			statements = []string{shard.UnpublishSQL(shape.Qualified())}
		}
		if len(statements) > 0 {
			repairs = append(repairs, statements)
		}
	}
	if !survey.IsApplied() {
		return repairs, nil
	}
	others, err := shard.UnpublishOthersSQL(ctx, survey.Shapes)
	for _, statement := range others {
		repairs = append(repairs, []string{statement})
	}
	return repairs, err
}
