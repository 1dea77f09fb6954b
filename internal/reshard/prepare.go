package reshard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/postgres"
)

// prepare fences the shards, removes any earlier copies, and starts the copy.
func (c *coordinator) prepare(ctx context.Context) error {
	if err := c.requireAlike(ctx, c.course); err != nil {
		return err
	}
	if c.Progress.ReadsRecalled {
		if err := c.routeReads(ctx, nil); err != nil {
			return err
		}
		if err := c.awaitReaders(DefaultGrace); err != nil {
			return err
		}
	}
	if err := c.requireNoStrays(ctx); err != nil {
		return err
	}
	if c.Progress.Generation > 0 {
		if err := c.eachShard(func(shard *source.Shard) error { return c.removeCopies(ctx, shard) }); err != nil {
			return err
		}
	}
	if err := c.eachShard(func(shard *source.Shard) error { return c.raiseFence(ctx, shard) }); err != nil {
		return err
	}
	c.Progress.Partitions = nil
	if err := c.followPartitions(ctx); err != nil {
		return err
	}
	c.Progress.Generation, c.Progress.Tables, c.Progress.ReadsRecalled = c.placement.Epoch, c.shardedTables(), false
	if err := c.save(); err != nil {
		return err
	}
	if err := c.eachShard(func(shard *source.Shard) error { return c.createReplica(ctx, shard) }); err != nil {
		return err
	}
	if err := c.eachShard(func(shard *source.Shard) error { return c.requestCopy(ctx, shard) }); err != nil {
		return err
	}
	return c.enter(Copying)
}

// prepareAdoption also waits until Kafka has the old owners' last changes, which must not come after the new owners' rows.
func (c *coordinator) prepareAdoption(ctx context.Context) error {
	err := c.eachShard(func(shard *source.Shard) error {
		if err := c.raiseFence(ctx, shard); err != nil {
			return err
		}
		return c.awaitPublished(ctx, shard)
	})
	if err != nil {
		return err
	}
	return c.enter(Ready)
}

func (c *coordinator) awaitPublished(ctx context.Context, shard *source.Shard) error {
	barrier, err := shard.Barrier(ctx)
	if err != nil {
		return err
	}
	c.note("waiting for capture of %s", shard.Name)
	return poll(ctx, func() (bool, error) {
		state, err := shard.State(ctx)
		if err != nil || state.Era != barrier.Era || state.Acknowledged >= barrier.Commit {
			return true, err
		}
		return false, shard.Send(ctx, shard.DB, source.Signal{Wake: true})
	})
}

// missingTriggers gives a statement for each table that is not fenced.
func (r *Resharder) missingTriggers(ctx context.Context, shard *source.Shard) (statements []string, err error) {
	shapes, err := r.shapes(ctx, shard)
	for name, shape := range shapes {
		if obstacles := shape.Obstacles(); len(obstacles) > 0 {
			return nil, fmt.Errorf("table %s: %w", name, obstacles[0])
		}
		sql, err := fence.TriggersSQL(ctx, shard, shape)
		if err != nil {
			return nil, err
		}
		if sql != "" {
			statements = append(statements, sql)
		}
	}
	return statements, err
}

func (c *coordinator) raiseFence(ctx context.Context, shard *source.Shard) error {
	statements, err := c.missingTriggers(ctx, shard)
	for i := 0; err == nil && i < len(statements); i++ {
		// All of the table's writers queue behind this lock.
		err = c.exec(ctx, shard, "SET LOCAL lock_timeout = '25ms';\n"+statements[i])
	}
	if pg.Is(err, pg.LockNotAvailable) {
		return waiting("waiting for a moment without open writes to create the fence's triggers")
	} else if err != nil {
		return err
	}
	shapes, err := c.shapes(ctx, shard)
	if err != nil {
		return err
	}
	return fence.AwaitOlderWriters(ctx, shard, shapes, func(transaction string) {
		c.note("waiting for a transaction on %s that is older than the move: %s", shard.Name, transaction)
	})
}

// createReplica starts it at the end of the log, and past all that its peers have committed: the copy brings that.
// Without the second, a replay of old changes, even from when a peer owned other keys, would not be seen as repeats.
func (c *coordinator) createReplica(ctx context.Context, shard *source.Shard) error {
	spans, err := c.Kafka.Spans(ctx, c.Kafka.Changes)
	if err != nil {
		return err
	}
	var ledgers []*sink.Ledger
	for _, span := range spans {
		ledgers = append(ledgers, sink.NewLedger(span.Next))
	}
	for _, peer := range c.peers[shard.Name] {
		start, err := c.shards[peer].Barrier(ctx)
		if err != nil {
			return err
		}
		if start.Era == 0 {
			return waitingFor("waiting for capture of %s to begin", peer)
		}
		for _, ledger := range ledgers {
			ledger.Sources[peer] = &sink.Account{Highest: start}
		}
	}
	replica, err := c.openReplica(shard)
	if err != nil {
		return err
	}
	defer replica.Close()
	const revisionsPerGeneration = 1 << 32
	return c.change(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
		return replica.Create(ctx, tx, ledgers, c.Progress.Generation*revisionsPerGeneration)
	})
}

func (c *coordinator) requestCopy(ctx context.Context, shard *source.Shard) error {
	for _, tenure := range c.tenures[shard.Name].Units {
		if tenure.Owned {
			return c.change(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
				return c.requestBackfills(ctx, tx, shard, schema.Scope{Keys: c.keys, Target: postgres.MoveKind, Moving: true})
			})
		}
	}
	return nil
}

func (c *coordinator) restartIfDisturbed(ctx context.Context) error {
	if c.replicas == nil {
		return nil
	}
	if disturbed := c.replicas.disturbed(); disturbed != nil {
		return c.restart(ctx, disturbed.Error())
	}
	if !slices.Equal(c.Progress.Tables, c.shardedTables()) {
		return c.restart(ctx, "the set of tables has changed")
	}
	err := c.followPartitions(ctx)
	if gone, disturbed := errors.AsType[disturbance](err); disturbed {
		return c.restart(ctx, gone.Error())
	}
	return err
}

// restart gives up every copy. Each key stays with its owner, and is read there again.
func (c *coordinator) restart(ctx context.Context, cause string) error {
	c.log.Warn().Str("cause", cause).Msg("copying again")
	if err := c.sweepFormerOwners(ctx); err != nil {
		return err
	}
	// The new epoch names the next copy.
	routing := c.next()
	c.Progress.ReadsRecalled, routing.Move.Reads = len(routing.Move.Reads)+len(routing.Move.Writes) > 0, nil
	if err := c.announce(ctx, routing, "copying again: "+cause); err != nil {
		return err
	}
	c.stopReplicas()
	return c.enter(Preparing)
}
