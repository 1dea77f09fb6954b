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
	names := Tables(cfg, s.Name)
	shapes, err := s.Inspect(ctx, s.DB, cfg.Tables, names...)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := s.Guard(ctx, name, shapes[name]); err != nil {
			return err
		}
	}
	if _, err := s.DB.Exec(ctx, s.Schema.SQL(`UPDATE {schema}.state SET paused = true`)); err != nil {
		return err
	}
	return s.Send(ctx, s.DB, Signal{Wake: true})
}

// CancelPause undoes a pause that capture has not completed. The slot still has every write.
func (s *Shard) CancelPause(ctx context.Context) error {
	if _, err := s.DB.Exec(ctx, s.Schema.SQL(`UPDATE {schema}.state SET paused = false`)); err != nil {
		return err
	}
	if _, err := s.Unguard(ctx); err != nil {
		return err
	}
	_, err := s.DB.Exec(ctx, s.Schema.SQL(`DELETE FROM {schema}.written`))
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
	tracked, err := s.Tracked(ctx)
	if err != nil {
		return nil, err
	}
	// Capture treats a table with no stored shape as new.
	maps.DeleteFunc(tracked, func(_ string, table Tracked) bool { return table.Shape == nil })
	if changed, err = s.rebase(ctx, cfg, tracked); err != nil {
		return nil, err
	}
	written, err := s.Unguard(ctx)
	if err != nil {
		return nil, err
	}
	changed = slices.Compact(slices.Sorted(slices.Values(append(changed, written...))))
	return changed, pgx.BeginFunc(ctx, s.DB, func(tx pgx.Tx) error {
		for _, table := range tracked {
			if err := s.Track(ctx, tx, table); err != nil {
				return err
			}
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
func (s *Shard) rebase(ctx context.Context, cfg *config.Config, tracked map[string]Tracked) (doubtful []string, err error) {
	names := slices.Sorted(maps.Keys(tracked))
	shapes, err := s.Inspect(ctx, s.DB, cfg.Tables, names...)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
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
		_, err = s.DB.Exec(ctx, s.Schema.SQL(`ALTER PUBLICATION {schema} SET (publish_generated_columns = stored)`))
	}
	return err
}
