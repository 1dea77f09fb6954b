package source

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
)

// Pause guards the tables and then asks capture to drain, so each write is streamed, or noted, or both.
func (s *Shard) Pause(ctx context.Context, cfg *config.Config) error {
	survey, err := s.Survey(ctx, cfg)
	if err != nil {
		return err
	}
	for name, shape := range survey.Shapes {
		if shape.LeftOut {
			continue
		}
		if err := s.Guard(ctx, name, shape); err != nil {
			return err
		}
	}
	if _, err := s.pool.Exec(ctx, s.Schema.SQL(`UPDATE {schema}.state SET paused = true`)); err != nil {
		return err
	}
	return s.Send(ctx, s.pool, Signal{Wake: true})
}

// CancelPause undoes a pause that capture has not completed. The slot still has every write.
func (s *Shard) CancelPause(ctx context.Context) error {
	if _, err := s.pool.Exec(ctx, s.Schema.SQL(`UPDATE {schema}.state SET paused = false`)); err != nil {
		return err
	}
	if _, err := s.Unguard(ctx); err != nil {
		return err
	}
	_, err := s.pool.Exec(ctx, s.Schema.SQL(`DELETE FROM {schema}.written`))
	return err
}

// Resume ends a pause that capture has drained, and gives the tables that have to be backfilled.
//
// The slot is made before the guards go, so again each write is streamed or noted. A table that lacks a guard
// counts as written, which also makes it safe to start over after an interruption.
func (s *Shard) Resume(ctx context.Context, cfg *config.Config) (changed []string, err error) {
	if err := s.RequirePublication(ctx); err != nil {
		return nil, err
	}
	if err := s.upgradePublication(ctx); err != nil {
		return nil, err
	}
	slot, err := s.ReplaceSlot(ctx)
	if err != nil {
		return nil, err
	}
	survey, err := s.Survey(ctx, cfg)
	if err != nil {
		return nil, err
	}
	// Capture treats a table with no stored shape as new, and finds out by itself that one is gone.
	tracked := survey.Tracked
	maps.DeleteFunc(tracked, func(name string, table Tracked) bool {
		return table.Shape == nil || table.Shape.LeftOut || survey.Shapes[name] == nil || survey.Shapes[name].OID == 0
	})
	if changed, err = s.rebase(ctx, tracked, survey.Shapes); err != nil {
		return nil, err
	}
	written, err := s.Unguard(ctx)
	if err != nil {
		return nil, err
	}
	changed = append(changed, written...)
	for i, name := range changed {
		changed[i] = TableOf(cfg, name)
	}
	changed = slices.Compact(slices.Sorted(slices.Values(changed)))
	return changed, pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if err := s.Track(ctx, tx, slices.Collect(maps.Values(tracked))); err != nil {
			return err
		}
		// Targets ask for the backfill that a gap calls for.
		for _, name := range changed {
			if err := s.Send(ctx, tx, Signal{Gap: &schema.Gap{Table: name, Rows: true}}); err != nil {
				return err
			}
		}
		_, err := tx.Exec(ctx, s.Schema.SQL(`
			WITH forgotten AS (DELETE FROM {schema}.written) UPDATE {schema}.state SET paused = false, acknowledged = $1`), uint64(slot.Confirmed))
		return err
	})
}

// rebase updates the shapes of the tables that were copied, and lists those that cannot be vouched for.
// DDL on a table that was not copied is left for capture to find, as ever.
func (s *Shard) rebase(ctx context.Context, tracked map[string]Tracked, shapes map[string]*Shape) (doubtful []string, err error) {
	for name := range tracked {
		guarded, err := s.InspectGuards(ctx, name, shapes[name])
		if err != nil {
			return nil, err
		}
		alike := !guarded.Copied || tracked[name].Shape.Rebase(shapes[name]) && !guarded.Altered
		if !alike || !guarded.Intact {
			doubtful = append(doubtful, name)
		}
	}
	return doubtful, nil
}

// upgradePublication gives a publication from an older server the setting without which updates could fail.
func (s *Shard) upgradePublication(ctx context.Context) error {
	version, err := s.ServerVersion(ctx)
	if err == nil && version >= GeneratedColumnsSince {
		_, err = s.pool.Exec(ctx, s.Schema.SQL(`ALTER PUBLICATION {schema} SET (publish_generated_columns = stored)`))
	}
	return err
}
