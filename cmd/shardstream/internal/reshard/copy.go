package reshard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/verify/compare"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/replica"
)

// maxLag is how far a replica may fall behind before the copy waits for it. It includes the second between heartbeats.
const maxLag = 3 * time.Second

// advanceCopy takes the copy towards Ready.
func (c *coordinator) advanceCopy(ctx context.Context) error {
	switch phase := c.State.Phase; {
	case phase == Copying && c.replicas != nil:
		return c.paceCopy(ctx)
	case c.Paused:
		return nil
	case phase == Preparing:
		c.State.Progress = Progress{}
		return c.prepare(ctx)
	case c.replicas == nil:
		return nil
	case phase == Verifying:
		return c.verifyCopy(ctx)
	}
	return c.replicas.failing()
}

// pauseAfter is the time to the next step, after one that began in a phase. The copy's phases follow each other at
// once.
func (c *coordinator) pauseAfter(phase Phase) time.Duration {
	if c.State.Phase != phase && (c.State.Phase == Copying || c.State.Phase == Verifying) {
		return 0
	}
	return stepInterval
}

// isCopy tells whether a backfill fills a move's replicas, and so no other target.
func isCopy(b source.Backfill) bool { return b.Moving && b.Target == replica.MoveKind }

// paceCopy holds the backfills while the move is paused or a replica lags, and enters Verifying once all are done.
// Capture itself slows them down when their shard is slow.
func (c *coordinator) paceCopy(ctx context.Context) error {
	copied := true
	err := c.eachShardBriefly(ctx, func(ctx context.Context, shard *source.Shard) error {
		open, err := shard.OpenBackfills(ctx)
		if err == nil {
			err = c.measureScans(ctx, shard, open)
		}
		if err != nil || !slices.ContainsFunc(open, isCopy) {
			return err
		}
		copied = false
		return shard.PaceCopies(ctx, replica.MoveKind, c.Paused, c.replicas.lag(shard.Name) > maxLag)
	})
	switch {
	case err != nil:
		return err
	case copied:
		return c.enter(Verifying)
	}
	c.showProgress()
	return c.replicas.failing()
}

// verifyCopy compares every copy with its originals while the application writes, and enters Ready if all agree.
func (c *coordinator) verifyCopy(ctx context.Context) error {
	if err := c.requireVerifiable(ctx); err != nil {
		return err
	}
	if err := c.eachShard(ctx, c.catchUpAll); err != nil {
		return err
	}
	for _, r := range c.replicas.byShard {
		r.EndFilling()
	}
	meter := c.replicas.meter
	meter.complete, meter.pace = true, meter.pace[max(0, len(meter.pace)-1):]
	meter.compared.Store(0)
	for _, name := range c.names() {
		for _, table := range c.State.Tables {
			differences, err := c.compare(ctx, c.shards[name], table)
			if err != nil {
				return fmt.Errorf("verify %s on %s: %w", table, name, err)
			}
			if differences > 0 {
				return c.rejectCopy(ctx,
					fmt.Sprintf("%d rows of %s on %s differ from their originals", differences, table, name))
			}
		}
	}
	copied := c.replicas.copied()
	c.State.Progress = Progress{Copied: copied, Rows: copied, Done: 1}
	return c.enter(Ready)
}

// compare counts the rows of a table that differ between the holder's copies and the shards that own them.
func (c *coordinator) compare(ctx context.Context, holder *source.Shard, table string) (differences int, err error) {
	p := c.placement
	view := &compare.View{
		Target: holder.Name, Name: table,
		Open: func(ctx context.Context, _ []*schema.Table) (managed.Auditor, error) {
			return c.replicas.byShard[holder.Name].Audit(ctx, table, c.keys)
		},
	}
	compared := &compare.Table{Name: table, Keys: c.keys, Views: []*compare.View{view}}
	for _, unit := range c.units {
		// The holder has the copy if it is the old shard of a switched unit, or the new shard of any other.
		holdsCopy := involves(unit, holder.Name) && slices.Contains(p.Move.Writes, unit) == (unit.From == holder.Name)
		if owner := c.shards[otherEnd(unit, holder.Name)]; holdsCopy && !slices.Contains(compared.Shards, owner) {
			compared.Shards = append(compared.Shards, owner)
		}
	}
	if len(compared.Shards) == 0 {
		return 0, nil
	}
	isCopied := keyTest(func(shard string, key []byte) bool {
		unit, moving := p.Unit(string(key))
		return moving && involves(unit, holder.Name) && p.Owns(shard, key)
	}).remembered()
	c.showWaiting("comparing %s on %s", table, holder.Name)
	err = compare.Compare(ctx, &compare.Comparison{
		Config: c.Config, Kafka: c.Kafka, Tables: []*compare.Table{compared},
		RowsPerSecond: c.Config.Backfill.RowsPerSecond,
		CatchUp:       func(ctx context.Context, _ []*compare.Table) error { return c.catchUpAll(ctx, holder) },
		Counts: func(shard string, key []byte) bool {
			counts := isCopied(shard, key)
			if counts {
				c.replicas.meter.compared.Add(1)
			}
			return counts
		},
		Progress: func(string, float64) { c.showProgress() },
	})
	return len(view.Differences), cmp.Or(err, compared.Err, view.Err)
}

// rejectCopy abandons a copy that differs and pauses the move. Resuming it copies again.
func (c *coordinator) rejectCopy(ctx context.Context, cause string) error {
	if explained, err := c.restartIfMigrated(ctx, cause); explained || err != nil {
		return err
	}
	c.State.Problem = source.Problem{
		Cause: cause,
		Fix: "look for a trigger that fires on replicas or a writer that uses the skip signal, " +
			"then run `shardstream reshard resume` to copy again",
	}.Error()
	if err := c.restart(ctx, cause); err != nil {
		return err
	}
	c.Paused = true
	return c.lease.Exec(c.Control.Schema.SQL(`UPDATE {schema}.moves SET paused = true WHERE id = $1`), c.ID)
}
