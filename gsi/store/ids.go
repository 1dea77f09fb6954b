package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// To find a row's entries by its id takes a second B-tree. That slows every write, so only KeyOnly tables get it.

// idIndexTimeout ends a build whose connection has gone silent.
const idIndexTimeout = 6 * time.Hour

func anyKeyOnly(shapes []*schema.Table) bool {
	return slices.ContainsFunc(shapes, func(table *schema.Table) bool { return table.KeyOnly })
}

func idIndexName(view sink.View) string { return "ids_" + view.Nonce }

// createIDIndexSQL takes "CONCURRENTLY " or "".
func (s *Store) createIDIndexSQL(view sink.View, how string) string {
	return "CREATE INDEX " + how + pg.Ident(idIndexName(view)) + " ON " + s.tablesOf(view).entries + " (id)"
}

// hasIDIndex does not count the invalid index of a concurrent build, be that under way or interrupted.
func (s *Store) hasIDIndex(ctx context.Context, db pg.Querier, view sink.View) (bool, error) {
	return pg.Value[bool](ctx, db,
		`SELECT EXISTS (SELECT FROM pg_index WHERE indexrelid = to_regclass($1) AND indisvalid)`,
		pg.Ident(s.schema.Name, idIndexName(view)))
}

// Anticipate implements managed.Anticipator. It builds the index on ids while the store goes on applying changes.
func (s *Store) Anticipate(ctx context.Context, view sink.View, shapes []*schema.Table) ([]managed.Step, error) {
	if !anyKeyOnly(shapes) {
		return nil, nil
	}
	if has, err := s.hasIDIndex(ctx, s.db, view); has || err != nil {
		return nil, err
	}
	const how = "CONCURRENTLY "
	return []managed.Step{{Text: s.createIDIndexSQL(view, how) + ";", Run: func(ctx context.Context) error {
		return s.ensureIDIndex(ctx, view, how)
	}}}, nil
}

// ensureIDIndex waits until the index exists. A build goes on if the context ends, so that one which takes longer than
// a consumer waits for Follow is still finished.
func (s *Store) ensureIDIndex(ctx context.Context, view sink.View, how string) error {
	err := retry.Poll(ctx, time.Second, func() (bool, error) {
		if has, err := s.hasIDIndex(ctx, s.db, view); has || err != nil {
			return has, err
		}
		built := make(chan error, 1)
		go func() { built <- s.buildIDIndex(context.WithoutCancel(ctx), view, how) }()
		select {
		case err := <-built:
			return false, err
		case <-ctx.Done():
			return false, ctx.Err()
		}
	})
	if err != nil {
		return fmt.Errorf("index the entries of %s by row: %w", view.Name, err)
	}
	return nil
}

// buildIDIndex does nothing while another process is at it.
func (s *Store) buildIDIndex(ctx context.Context, view sink.View, how string) error {
	ctx, cancel := context.WithTimeout(ctx, idIndexTimeout)
	defer cancel()
	pooled, err := s.db.Acquire(ctx)
	if err != nil {
		return err
	}
	conn := pooled.Hijack()
	defer func() { _ = conn.Close(ctx) }() // that releases the lock
	locked, err := pg.Value[bool](ctx, conn, `SELECT pg_try_advisory_lock(hashtextextended($1, 0))`, idIndexName(view))
	if err != nil || !locked {
		return err
	}
	if has, err := s.hasIDIndex(ctx, conn, view); has || err != nil {
		return err
	}
	invalid := pg.Ident(s.schema.Name, idIndexName(view))
	if err := pg.Exec(ctx, conn, "DROP INDEX "+how+"IF EXISTS "+invalid); err != nil {
		return err
	}
	return pg.Exec(ctx, conn, s.createIDIndexSQL(view, how))
}
