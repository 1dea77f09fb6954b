package reshard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
)

// This file is what a move does about DDL. It reads the catalogues itself, because capture reports only the DDL of the
// shard that a replica reads from, and only a moment later. history.go says why it counts rewrites.

// followMigrations brings each shard's history up to the inventory, and has the copy verified or made again if a
// migration may have spoilt it.
func (c *coordinator) followMigrations(ctx context.Context) error {
	isNews := func(name string) bool { return c.tables[name].followed != c.tables[name].digest }
	if c.State.Adopted || !slices.ContainsFunc(c.names(), isNews) {
		return nil
	}
	worst, cause := noEffect, ""
	histories, err := c.advanceHistories(ctx, c.ID, func(shard, table string, found effect) {
		if found > worst && slices.Contains(c.State.Tables, table) {
			worst, cause = found, fmt.Sprintf("DDL has changed the rows of %s on %s", table, shard)
		}
	})
	if err != nil {
		return err
	}
	// The histories are stored last, so that after a crash the next coordinator finds the same migrations.
	if err := c.distrustCopy(ctx, worst, cause); err != nil {
		return err
	}
	return c.storeHistories(ctx, histories)
}

func (c *coordinator) distrustCopy(ctx context.Context, found effect, cause string) error {
	switch {
	case found == noEffect || c.State.Phase == Preparing:
		return nil
	case found == mustCopyAgain:
		return c.restart(ctx, cause)
	case c.State.Phase == Ready:
		c.State.Phase = Verifying
	}
	c.State.Migrated = true
	return c.save()
}

// requireReplayable returns a staleCopy if a replica still refuses rows after a migration has reached every shard.
// Those were written before it, as with a column that has since been dropped, and will never fit.
func (c *coordinator) requireReplayable() error {
	if !c.State.Migrated {
		return nil
	}
	for name, r := range c.replicas.byShard {
		f := r.fault.Load()
		if f == nil || slices.ContainsFunc(c.names(), func(s string) bool { return f.at.Before(c.tables[s].readAt) }) {
			continue
		}
		if _, refused := errors.AsType[source.Problem](f.error); refused && len(c.tables.mismatches()) == 0 {
			return staleCopy("rows from before a migration do not fit the tables on " + name)
		}
	}
	return nil
}

// restartIfMigrated makes a copy that differs again, without the operator, if DDL can explain the difference.
func (c *coordinator) restartIfMigrated(ctx context.Context, cause string) (explained bool, err error) {
	if err := c.refreshTables(ctx); err != nil {
		return false, err
	}
	if err := c.restartIfStale(ctx); err != nil || c.State.Phase == Preparing {
		return true, err
	}
	if !c.State.Migrated {
		return false, nil
	}
	return true, c.restart(ctx, cause)
}

// advanceHistories returns each shard's history for a move, brought up to the inventory, and reports the effects. A new
// move starts to count anew, unless the last one left the same shards in the middle of a migration.
func (c *topology) advanceHistories(
	ctx context.Context, move int64, report func(shard, table string, found effect),
) (map[string]*history, error) {
	histories, anchors := map[string]*history{}, map[string]uint32{}
	err := c.eachShardBriefly(ctx, func(ctx context.Context, shard *source.Shard) error {
		stored, err := pg.One[struct {
			Anchor  uint32
			History *history
		}](ctx, shard.Schema.On(shard),
			`SELECT '{schema}.definitions'::regclass::oid, coalesce((TABLE {schema}.definitions LIMIT 1), '{}')`)
		histories[shard.Name], anchors[shard.Name] = stored.History, stored.Anchor
		return err
	})
	if err != nil {
		return nil, err
	}
	all := lists.Map(c.names(), func(name string) *history { return histories[name] })
	continues := slices.ContainsFunc(all, func(h *history) bool { return h.Move == move }) ||
		c.requireEven(histories) != nil
	continues = continues && !slices.ContainsFunc(all, func(h *history) bool { return h.Since != all[0].Since })
	return histories, c.eachShardBriefly(ctx, func(ctx context.Context, shard *source.Shard) (err error) {
		h := histories[shard.Name]
		if !continues && h.Move != move {
			h, err = c.newHistory(ctx, shard, move)
		}
		h.Move, histories[shard.Name] = move, h
		for table, found := range h.advance(anchors[shard.Name], c.tables[shard.Name].where(isSharded)) {
			report(shard.Name, table, found)
		}
		return err
	})
}

func (c *topology) newHistory(ctx context.Context, shard *source.Shard, move int64) (*history, error) {
	ledgers, err := c.readLedgers(ctx, shard)
	return &history{Move: move, Since: move, Ledgers: ledgers}, err
}

// beginHistories stores the tables as a plan has seen them, since a migration may come before the coordinator's first
// look. A shard that an earlier release has set up gets its history from the coordinator.
func (p *Plan) beginHistories(ctx context.Context) error {
	if p.request.Adopt {
		return nil
	}
	histories, err := p.topology.advanceHistories(ctx, p.placement.Epoch, func(string, string, effect) {})
	if err != nil {
		return pg.IgnoreMissing(err)
	}
	return p.topology.eachShardBriefly(ctx, func(ctx context.Context, shard *source.Shard) error {
		return histories[shard.Name].store(ctx, shard.Schema.On(shard))
	})
}

func (h *history) store(ctx context.Context, own pg.Querier) error {
	return pg.Exec(ctx, own, `
		WITH replaced AS (UPDATE {schema}.definitions SET history = $1 RETURNING true)
		INSERT INTO {schema}.definitions SELECT $1 WHERE NOT EXISTS (TABLE replaced)`, h)
}

func (c *coordinator) storeHistories(ctx context.Context, histories map[string]*history) error {
	err := c.eachShard(ctx, func(ctx context.Context, shard *source.Shard) error {
		return c.transact(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
			return histories[shard.Name].store(ctx, shard.Schema.On(tx))
		})
	})
	if err != nil {
		return err
	}
	for name, tables := range c.tables {
		tables.history, tables.followed = histories[name], tables.digest
	}
	return nil
}

// confirmMigration executes ConfirmMigration: the counting begins anew, from the tables as they are.
func (c *coordinator) confirmMigration(ctx context.Context) error {
	histories := map[string]*history{}
	err := c.eachShardBriefly(ctx, func(ctx context.Context, shard *source.Shard) error {
		h, err := c.newHistory(ctx, shard, c.ID)
		tables := c.tables[shard.Name]
		h.advance(tables.history.Anchor, tables.where(isSharded))
		histories[shard.Name] = h
		return err
	})
	if err != nil {
		return err
	}
	return c.storeHistories(ctx, histories)
}

func (v inventory) histories() map[string]*history {
	histories := map[string]*history{}
	for name, tables := range v {
		histories[name] = tables.history
	}
	return histories
}

const confirmFix = "finish the migration on %s; if the shards have had the same migrations, " +
	"run `shardstream reshard confirm-migration`"

// requireEven fails while a shard has rewritten a column more often than one that it exchanges keys with.
func (c *topology) requireEven(histories map[string]*history) error {
	for _, table := range c.tables.copyable() {
		for _, name := range c.names() {
			for _, peer := range c.peers[name] {
				if column := histories[name].aheadOf(histories[peer], table); column != "" {
					return precondition.MoveMigrationsEven.Failed(fmt.Sprintf(
						"column %q of table %s was rewritten on %s and not yet on %s, "+
							"so a row that changed hands would be migrated twice or never", column, table, name, peer),
						confirmFix, peer)
				}
			}
		}
	}
	return nil
}
