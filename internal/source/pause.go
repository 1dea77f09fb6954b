package source

import (
	"context"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// Pause puts guards on the tables, and then asks capture to drain the slot and stop. In that order, every write is
// either streamed or recorded by a guard.
func (s *Shard) Pause(ctx context.Context, cfg *config.Config) error {
	survey, err := s.Survey(ctx, cfg)
	if err != nil {
		return err
	}
	for name, shape := range survey.Shapes {
		if shape.LeftOut {
			continue
		}
		if err := s.addGuards(ctx, name, shape); err != nil {
			return err
		}
	}
	if err := pg.Exec(ctx, s.own, `UPDATE {schema}.state SET paused = true`); err != nil {
		return err
	}
	return s.Wake(ctx)
}

// Withdraw keeps a paused shard, whose slot has been dropped, from harming the application while nothing watches its
// DDL or its upgrade. The publication stops having updates and deletes, and the leaves get back their identities.
func (s *Shard) Withdraw(ctx context.Context) error {
	if err := s.publishOnly(ctx, "insert, truncate"); err != nil {
		return err
	}
	plans, _, err := s.planReleases(ctx, nil, nil)
	if err != nil {
		return err
	}
	return s.execAll(ctx, s.identitySQL(plans))
}

// rejoin undoes Withdraw. Each table first gets an identity that suits it now, or leaves the publication.
func (s *Shard) rejoin(ctx context.Context, cfg *config.Config) error {
	survey, err := s.Survey(ctx, cfg)
	if err != nil {
		return err
	}
	survey.resuming = true
	repairs, err := s.PublicationRepairs(ctx, survey)
	if err != nil {
		return err
	}
	for _, repair := range repairs {
		if err := s.execAll(ctx, repair.Statements); err != nil {
			return err
		}
	}
	return s.publishOnly(ctx, "insert, update, delete, truncate")
}

func (s *Shard) publishOnly(ctx context.Context, changes string) error {
	return pg.Exec(ctx, s.own, unless("undefined_object", `ALTER PUBLICATION {schema} SET (publish = '`+changes+`')`))
}

// CancelPause undoes a pause that capture has not completed. The slot still has every write.
func (s *Shard) CancelPause(ctx context.Context) error {
	if err := pg.Exec(ctx, s.own, `UPDATE {schema}.state SET paused = false`); err != nil {
		return err
	}
	if _, err := s.removeGuards(ctx); err != nil {
		return err
	}
	return pg.Exec(ctx, s.own, `DELETE FROM {schema}.written`)
}

// Resume ends a pause that capture has drained, and returns the tables that have to be backfilled.
//
// It creates the slot before it removes the guards, so again every write is streamed or recorded. A table that lacks a
// guard counts as written, which also makes it safe to run Resume again after an interruption.
func (s *Shard) Resume(ctx context.Context, cfg *config.Config) (changed []string, err error) {
	if err := s.restorePublication(ctx, cfg); err != nil {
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
	// Leave out the tables that capture will handle by itself: those with no stored shape, and those that are gone.
	tracked := survey.Tracked
	maps.DeleteFunc(tracked, func(name string, table Tracked) bool {
		return table.Shape == nil || table.Shape.LeftOut || survey.Shapes[name] == nil || survey.Shapes[name].OID == 0
	})
	doubtful, err := s.rebaseCopies(ctx, tracked, survey.Shapes)
	if err != nil {
		return nil, err
	}
	written, err := s.removeGuards(ctx)
	if err != nil {
		return nil, err
	}
	tableOf := func(name string) string { return TableOf(cfg, name) }
	changed = lists.Union(lists.Map(doubtful, tableOf), lists.Map(written, tableOf))
	if err := s.restartProgress(ctx); err != nil {
		return nil, err
	}
	return changed, s.Transact(ctx, func(tx Metadata) error {
		if err := tx.Track(ctx, slices.Collect(maps.Values(tracked)), nil); err != nil {
			return err
		}
		// A gap is enough: targets request the backfill themselves.
		for _, name := range changed {
			if err := tx.Signal(ctx, Signal{Gap: &schema.Gap{Table: name, Rows: true}}); err != nil {
				return err
			}
		}
		return pg.Exec(ctx, tx.own, `
			WITH forgotten AS (DELETE FROM {schema}.written)
			UPDATE {schema}.state SET paused = false, acknowledged = $1`, uint64(slot.Confirmed))
	})
}

// restorePublication readies the publication for a new slot. The guards have seen every write, so whatever happened to
// it during the pause has lost none.
func (s *Shard) restorePublication(ctx context.Context, cfg *config.Config) error {
	if err := s.Migrate(ctx); err != nil {
		return err
	}
	if err := s.upgradePublication(ctx); err != nil {
		return err
	}
	if _, err := s.Mend(ctx); err != nil {
		return err
	}
	if err := s.rejoin(ctx, cfg); err != nil {
		return err
	}
	_, err := s.Mend(ctx) // to seal the publication as it is now
	return err
}

// rebaseCopies updates the stored shapes of the tables that pg_upgrade or a restore has recreated. It returns the
// tables that may have changed without a guard noticing. DDL on a table that was not recreated is left for capture to
// find.
func (s *Shard) rebaseCopies(
	ctx context.Context, tracked map[string]Tracked, shapes map[string]*Shape,
) (doubtful []string, err error) {
	for name := range tracked {
		guards, err := s.inspectGuards(ctx, name, shapes[name])
		if err != nil {
			return nil, err
		}
		alike := !guards.Copied || tracked[name].Shape.rebase(shapes[name]) && !guards.Altered
		if !alike || !guards.Intact {
			doubtful = append(doubtful, name)
		}
	}
	return doubtful, nil
}

// upgradePublication gives a publication that was created on an older server the setting that createPublicationSQL adds
// from Postgres 18 on.
func (s *Shard) upgradePublication(ctx context.Context) error {
	version, err := s.ServerVersion(ctx)
	if err == nil && version >= generatedColumnsSince {
		_, err = s.own.Exec(ctx,
			unless("undefined_object", `ALTER PUBLICATION {schema} SET (publish_generated_columns = stored)`))
	}
	return err
}
