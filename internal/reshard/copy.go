package reshard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/verify"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/replica"
)

const (
	// maxLag is how far a replica may fall behind before the copy waits for it. A heartbeat's second is part of it.
	maxLag    = 3 * time.Second
	lagHold   = time.Second
	pauseHold = 365 * 24 * time.Hour
)

// advanceCopy takes the copy towards Ready.
func (c *coordinator) advanceCopy(ctx context.Context) error {
	switch phase := c.Progress.Phase; {
	case phase == Copying && c.replicas != nil:
		return c.paceCopy(ctx)
	case c.Paused:
		return nil
	case phase == Preparing:
		return c.prepare(ctx)
	case c.replicas == nil:
		return nil
	case phase == Verifying:
		return c.verifyCopy(ctx)
	}
	return c.replicas.failing()
}

// IsCopy tells whether a backfill fills a move's replicas, and so no other target.
func IsCopy(b source.Backfill) bool { return b.Moving && b.Target == replica.MoveKind }

const openCopiesSQL = `finished_at IS NULL AND moving AND target = '` + replica.MoveKind + `'`

// paceCopy holds the backfills while the move is paused or a replica lags. Capture itself slows them when the shard does.
func (c *coordinator) paceCopy(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	copied := true
	err := c.eachShard(func(shard *source.Shard) error {
		open, err := shard.OpenBackfills(ctx)
		if err != nil || !slices.ContainsFunc(open, IsCopy) {
			return err
		}
		copied = false
		var hold time.Duration
		if c.Paused {
			hold = pauseHold
		} else if c.replicas.lag(shard.Name) > maxLag {
			hold = lagHold
		}
		// An ordinary hold, which is another target's, is left to run out.
		_, err = shard.Exec(ctx, shard.Schema.SQL(`UPDATE {schema}.backfills SET held_until = now() + $1::interval
			WHERE `+openCopiesSQL+` AND ((held_until > now() + '1 hour') <> $2 OR $3 AND held_until < now() + $1::interval)`), hold, c.Paused, hold == lagHold)
		return err
	})
	switch {
	case err != nil:
		return err
	case copied:
		return c.enter(Verifying)
	}
	return c.replicas.failing()
}

// verifyCopy compares checksums under live writes. If they differ it pauses the move, which on resuming copies again.
func (c *coordinator) verifyCopy(ctx context.Context) error {
	for _, name := range c.names() {
		if err := c.catchUpAll(ctx, c.shards[name]); err != nil {
			return err
		}
		for _, table := range c.Progress.Tables {
			differences, err := c.compare(ctx, c.shards[name], table)
			if err != nil {
				return fmt.Errorf("verify %s on %s: %w", table, name, err)
			}
			if differences > 0 {
				return c.reject(ctx, fmt.Sprintf("%d rows of %s on %s differ from their originals", differences, table, name))
			}
		}
	}
	return c.enter(Ready)
}

func (c *coordinator) compare(ctx context.Context, holder *source.Shard, table string) (differences int, err error) {
	p := c.placement
	copiedFrom := func(unit placement.Unit) string {
		if switched := slices.Contains(p.Move.Writes, unit); joins(unit, holder.Name) && switched == (unit.From == holder.Name) {
			return otherEnd(unit, holder.Name)
		}
		return ""
	}
	compared := &verify.Table{Name: table, Keys: c.keys}
	comparison := &verify.Comparison{
		Config: c.Config, Kafka: c.Kafka, Tables: []*verify.Table{compared}, RowsPerSecond: c.Config.Backfill.RowsPerSecond,
		CatchUp: func(ctx context.Context, _ []*verify.Table) error { return c.catchUpAll(ctx, holder) },
		Counts: func(shard string, key []byte) bool {
			unit, moving := p.Unit(string(key))
			return moving && joins(unit, holder.Name) && p.Owns(shard, key)
		},
	}
	for _, unit := range c.units {
		if owner := c.shards[copiedFrom(unit)]; owner != nil && !slices.Contains(compared.Shards, owner) {
			compared.Shards = append(compared.Shards, owner)
		}
	}
	if len(compared.Shards) == 0 {
		return 0, nil
	}
	c.note("comparing %s on %s", table, holder.Name)
	view := &verify.View{Target: holder.Name, Name: table}
	view.Open = func(ctx context.Context, _ []*schema.Table) (managed.Auditor, error) {
		return c.replicas.byShard[holder.Name].Audit(ctx, table, c.keys)
	}
	compared.Views = []*verify.View{view}
	err = verify.Compare(ctx, comparison)
	return len(view.Differences), cmp.Or(err, compared.Err, view.Err)
}

func (c *coordinator) reject(ctx context.Context, cause string) error {
	c.Progress.Problem = source.Problem{
		Cause: cause, Fix: "look for a trigger that fires on replicas or a writer that uses the skip signal, then run `shardstream reshard resume` to copy again",
	}.Error()
	if err := c.restart(ctx, cause); err != nil {
		return err
	}
	c.Paused = true
	return c.lease.exec(c.Control.Schema.SQL(`UPDATE {schema}.moves SET paused = true WHERE id = $1`), c.ID)
}
