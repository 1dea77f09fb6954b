package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/replica"
)

// prepare fences the shards, removes any earlier copies, and starts the copy.
func (c *coordinator) prepare(ctx context.Context) error {
	if err := c.requireCopyable(); err != nil {
		return err
	}
	if c.State.ReadsRecalled {
		if err := c.routeReads(ctx, nil); err != nil {
			return err
		}
		if err := c.awaitReaders(DefaultGrace); err != nil {
			return err
		}
	}
	// The first copy checks for stray rows before the fence could cut the application off from them.
	// A later one raises the fence first, so that no row is written after the check and then deleted as a copy.
	steps := []shardStep{c.requireNoStrays, c.raiseFence}
	if c.State.Generation > 0 {
		steps = []shardStep{c.raiseFence, c.requireNoStrays, c.removeCopies}
	}
	if err := c.eachShard(ctx, steps...); err != nil {
		return err
	}
	c.State.Generation, c.State.ReadsRecalled, c.State.Migrated = c.placement.Epoch, false, false
	c.State.Tables, c.State.Relations, c.State.Leaves = c.tables.copyable(), c.tables.relations(), c.tables.leaves()
	if err := c.save(); err != nil {
		return err
	}
	if err := c.eachShard(ctx, c.createReplica, c.requestCopy); err != nil {
		return err
	}
	return c.enter(Copying)
}

// prepareAdoption is prepare for a move that copies nothing. It fences the shards, and waits until Kafka has the old
// owners' last changes, which must not come after the rows that the new owners will publish.
func (c *coordinator) prepareAdoption(ctx context.Context) error {
	err := c.eachShard(ctx, func(ctx context.Context, shard *source.Shard) error {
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

// awaitPublished returns once Kafka has all that the shard committed before the call, or a new era has begun.
func (c *coordinator) awaitPublished(ctx context.Context, shard *source.Shard) error {
	barrier, err := shard.Barrier(ctx)
	if err != nil {
		return err
	}
	c.showWaiting("waiting for capture of %s", shard.Name)
	return retry.Poll(ctx, pollInterval, func() (bool, error) {
		state, err := shard.State(ctx)
		if err != nil || state.Era != barrier.Era || state.Acknowledged >= barrier.Commit {
			return true, err
		}
		return false, shard.Wake(ctx)
	})
}

// requireCopyable fails unless the move can copy its tables exactly, including all that it has copied before.
func (c *coordinator) requireCopyable() error {
	if problems := c.tables.mismatches(); len(problems) > 0 {
		return problems[0]
	}
	for _, name := range c.names() {
		for _, shape := range c.tables.copyableOn(name) {
			if problems := append(keyProblems(c.placement, shape), unpublishedColumns(shape)...); len(problems) > 0 {
				return fmt.Errorf("shard %s, table %s: %w", name, shape.Name, problems[0])
			}
		}
	}
	return cmp.Or(c.requireStillCopyable(), c.requireEven(c.tables.histories()))
}

// createReplica creates a shard's replica, with checkpoints at the end of the topic and past all that its peers have
// committed. The backfill brings everything older. The peers' positions are needed because capture may publish old
// changes again, even from when a peer owned other keys, and the replica must drop those as duplicates.
func (c *coordinator) createReplica(ctx context.Context, shard *source.Shard) error {
	spans, err := c.Kafka.Spans(ctx, c.Kafka.Changes)
	if err != nil {
		return err
	}
	checkpoints := lists.Map(spans, func(span broker.Span) *checkpoint.State { return checkpoint.New(span.Next) })
	for _, peer := range c.peers[shard.Name] {
		start, err := c.shards[peer].Barrier(ctx)
		if err != nil {
			return err
		}
		if start.Era == 0 {
			return waitingFor("waiting for capture of %s to begin", peer)
		}
		for _, state := range checkpoints {
			state.Sources[peer] = &checkpoint.Source{Highest: start}
		}
	}
	replica, err := c.openReplica(shard)
	if err != nil {
		return err
	}
	defer replica.Close()
	const revisionsPerGeneration = 1 << 32
	return c.transact(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
		return replica.Create(ctx, tx, checkpoints, c.State.Generation*revisionsPerGeneration)
	})
}

// requestCopy queues the backfills of the moving rows that a shard owns, if it owns any unit.
func (c *coordinator) requestCopy(ctx context.Context, shard *source.Shard) error {
	scope := schema.Scope{Keys: c.keys, Target: replica.MoveKind, Moving: true}
	for _, ownership := range c.ownerships[shard.Name].Units {
		if ownership.Owned {
			return c.backfill(ctx, shard, c.State.Tables, scope)
		}
	}
	return nil
}

// restartIfStale starts the copy again if a replica may have missed changes, or DDL has changed rows.
func (c *coordinator) restartIfStale(ctx context.Context) error {
	if err := c.followMigrations(ctx); err != nil || c.replicas == nil {
		return err
	}
	err := cmp.Or(c.replicas.stale(), c.requireSameTables(), c.requireReplayable())
	if cause, stale := errors.AsType[staleCopy](err); stale {
		return c.restart(ctx, cause.Error())
	}
	return err
}

// requireSameTables returns a staleCopy unless the copyable tables are still the ones that were copied.
func (c *coordinator) requireSameTables() error {
	recorded := c.State.Relations
	replaced := recorded != nil && !maps.EqualFunc(recorded, c.tables.relations(), slices.Equal)
	if replaced || !slices.Equal(c.State.Tables, c.tables.copyable()) {
		return staleCopy("the set of tables has changed")
	}
	return nil
}

// restart abandons all copies and goes back to Preparing. Each key stays with its current owner, and its reads are
// routed there again.
func (c *coordinator) restart(ctx context.Context, cause string) error {
	c.log.Warn().Str("cause", cause).Msg("copying again")
	if err := c.sweepFormerOwners(ctx); err != nil {
		return err
	}
	// The new epoch becomes the next copy's generation.
	routing := c.next()
	c.State.ReadsRecalled = c.State.ReadsRecalled || len(routing.Move.Reads)+len(routing.Move.Writes) > 0
	routing.Move.Reads = nil
	if err := c.announce(ctx, routing, "copying again: "+cause); err != nil {
		return err
	}
	c.stopReplicas()
	return c.enter(Preparing)
}
