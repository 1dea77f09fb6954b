package source

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
)

// A move copies rows to their destination with backfills that are marked as moving and name the move's target.
// This file has what a move's coordinator does to the backfill queue.

// openCopiesSQL selects the unfinished backfills that copy moving rows to the target.
func openCopiesSQL(target string) string {
	return "finished_at IS NULL AND moving AND target = " + pg.Literal(target)
}

// PaceCopies holds a move's backfills for a year if it is paused, or for a second if its replica is lagging.
// Otherwise it lifts the hold of a pause. A short hold is left to run out.
func (m Metadata) PaceCopies(ctx context.Context, target string, paused, lagging bool) error {
	var hold time.Duration
	if paused {
		hold = 365 * 24 * time.Hour
	} else if lagging {
		hold = time.Second
	}
	return pg.Exec(ctx, m.own, `
		UPDATE {schema}.backfills SET held_until = now() + $1::interval WHERE `+openCopiesSQL(target)+`
		AND ((held_until > now() + '1 hour') <> $2 OR $3 AND held_until < now() + $1::interval)`,
		hold, paused, lagging && !paused)
}

// CopyHeld tells whether PaceCopies still holds a backfill.
func (s *Shard) CopyHeld(ctx context.Context, id int64) (held bool, err error) {
	return pg.Value[bool](ctx, s.own, `
		SELECT EXISTS (SELECT FROM {schema}.backfills WHERE id = $1 AND held_until > now())`, id)
}

// CancelCopiesSQL marks a move's backfills as finished, however far they have got.
func (s *Shard) CancelCopiesSQL(target string) string {
	return s.Schema.SQL(`UPDATE {schema}.backfills SET finished_at = now() WHERE `) + openCopiesSQL(target)
}

// LockBackfills keeps backfills from being queued until the transaction ends. It returns the table of an unfinished
// backfill that the shard's ownership does not defer, or "" if there is none.
func (m Metadata) LockBackfills(ctx context.Context) (running string, err error) {
	if err := pg.Exec(ctx, m.own, `LOCK TABLE {schema}.backfills IN SHARE MODE`); err != nil {
		return "", err
	}
	return pg.Value[string](ctx, m.own, `
		SELECT coalesce(min(table_name), '') FROM (
			SELECT table_name FROM {schema}.backfills
			WHERE finished_at IS NULL AND (moving OR NOT `+unsettledSQL+`) LIMIT 1) running`)
}
