package reshard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/replica"
)

// prepare fences the shards, removes any earlier copies, and starts the copy.
func (c *coordinator) prepare(ctx context.Context) error {
	if err := c.requireCopyable(); err != nil {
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
	// Before the first copy, the fence must not cut the application off from stray rows.
	// Before a later one it comes first, so that none can be written after the check and be taken for a copy.
	recopying := c.Progress.Generation > 0
	if !recopying {
		if err := c.requireNoStrays(ctx); err != nil {
			return err
		}
	}
	if err := c.eachShard(func(shard *source.Shard) error { return c.raiseFence(ctx, shard) }); err != nil {
		return err
	}
	if recopying {
		if err := c.requireNoStrays(ctx); err != nil {
			return err
		}
		if err := c.eachShard(func(shard *source.Shard) error { return c.removeCopies(ctx, shard) }); err != nil {
			return err
		}
	}
	c.Progress.Partitions = nil
	if err := c.followPartitions(ctx); err != nil {
		return err
	}
	c.Progress.Generation, c.Progress.ReadsRecalled = c.placement.Epoch, false
	c.Progress.Tables, c.Progress.Relations = c.tables.carried(), c.tables.relations()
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
		return false, shard.Send(ctx, shard, source.Signal{Wake: true})
	})
}

// requireCopyable makes sure that the move can carry its tables exactly, and still all that it has copied.
func (c *coordinator) requireCopyable() error {
	if problems := c.tables.unlike(); len(problems) > 0 {
		return problems[0]
	}
	for _, name := range c.names() {
		for _, shape := range c.tables.carriedOn(name) {
			if problems := append(keyProblems(c.placement, shape), heldBack(shape)...); len(problems) > 0 {
				return fmt.Errorf("shard %s, table %s: %w", name, shape.Name, problems[0])
			}
		}
	}
	return c.requireStillCarried()
}

// createReplica starts it at the end of the log, and past all that its peers have committed: the copy brings that.
// Without the second, a replay of old changes, even from when a peer owned other keys, would not be seen as repeats.
func (c *coordinator) createReplica(ctx context.Context, shard *source.Shard) error {
	spans, err := c.Kafka.Spans(ctx, c.Kafka.Changes)
	if err != nil {
		return err
	}
	var ledgers []*checkpoint.State
	for _, span := range spans {
		ledgers = append(ledgers, checkpoint.New(span.Next))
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
			ledger.Sources[peer] = &checkpoint.Source{Highest: start}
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
	scope := schema.Scope{Keys: c.keys, Target: replica.MoveKind, Moving: true}
	for _, tenure := range c.tenures[shard.Name].Units {
		if tenure.Owned {
			return c.change(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
				return requestBackfills(ctx, tx, shard, c.Progress.Tables, scope)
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
	if changed := c.requireSameTables(); changed != nil {
		return c.restart(ctx, changed.Error())
	}
	err := c.followPartitions(ctx)
	if gone, disturbed := errors.AsType[disturbance](err); disturbed {
		return c.restart(ctx, gone.Error())
	}
	return err
}

// requireSameTables gives a disturbance unless the tables to carry are those that were copied.
func (c *coordinator) requireSameTables() error {
	recorded := c.Progress.Relations
	replaced := recorded != nil && !maps.EqualFunc(recorded, c.tables.relations(), slices.Equal)
	if replaced || !slices.Equal(c.Progress.Tables, c.tables.carried()) {
		return disturbance("the set of tables has changed")
	}
	return nil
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
