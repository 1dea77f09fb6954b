package reshard

import (
	"context"
	"errors"
	"regexp"
	"strconv"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/managed"
)

// This file is what a move does about a control database that has been emptied or restored. The coordinator stops,
// package control recovers the placement from the shards, and the next coordinator works out the move's progress.

var errRecordLost = errors.New("the control database has been emptied or restored, so the move waits for its recovery")

// requireCurrentRecord fails if the move's shards have gone further than its record. It runs once the terms are raised,
// so from then on only this coordinator can take them further.
func (c *coordinator) requireCurrentRecord(ctx context.Context) error {
	found, err := c.Control.Inspect(ctx, c.shards)
	switch {
	case err != nil:
		return err
	case found.Lost():
		return errRecordLost
	case found.Silent() != nil || c.State.Generation > 0 || c.State.Adopted:
		return found.Silent()
	}
	// The first copy begins under the epoch of the start, so the epochs cannot show that the record has lost it.
	copied, err := c.replicatedTables(ctx)
	c.State.Recovered = c.State.Recovered || len(copied) > 0
	return err
}

// requireOwnRecord fails unless the control database still has what this coordinator last wrote there.
func (c *coordinator) requireOwnRecord(move *moveRecord) error {
	recovered := c.moveRecord != nil && move.State.Recovered != c.saved.Recovered
	if move.IsCopy || move.Epoch != c.placement.Epoch || recovered {
		return errRecordLost
	}
	return nil
}

// recreateRecord makes the move's row the only open one, in case the table moves alone has been emptied or restored.
func (c *coordinator) recreateRecord() error {
	const isCurrent = `$2 = (SELECT max(epoch) FROM {schema}.placements)`
	p, own := c.placement, c.Control.Schema
	err := c.lease.Exec(own.SQL(`DELETE FROM {schema}.moves WHERE closed_at IS NULL AND id <> $1 AND `+isCurrent),
		p.Move.ID, p.Epoch)
	if err != nil {
		return err
	}
	return c.lease.Exec(
		own.SQL(`INSERT INTO {schema}.moves (id, progress) SELECT $1, $3 WHERE `+isCurrent+` ON CONFLICT DO NOTHING`),
		p.Move.ID, p.Epoch, moveState{Phase: Preparing, Recovered: true})
}

// resumeFromShards replaces a state that is Recovered by what the shards show. They may hold copies, which may have
// missed changes, so the move resumes as one that must copy again.
func (c *coordinator) resumeFromShards(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, shardTimeout)
	defer cancel()
	if c.ownerships, err = control.AskShards(ctx, c.shards); err != nil {
		return err
	}
	copied, err := c.replicatedTables(ctx)
	if err != nil {
		return err
	}
	var adopted, switched bool
	for _, unit := range c.units {
		owner, epoch := c.ownerships.Owner(c.ID, unit)
		adopted, switched = adopted || owner == unit.To && epoch == c.ID, switched || epoch > c.ID
	}
	state := c.State
	state.Recovered, state.Phase = false, Preparing
	switch {
	case adopted:
		return c.resumeAdoption()
	case len(copied) > 0:
		state.Tables, state.Relations, state.Leaves = copied, nil, nil
	case switched && len(state.Tables) == 0:
		// The replicas are dropped only once no table that they lacked has stray rows.
		state.Tables = c.tables.copyable()
	}
	if len(state.Tables) > 0 {
		state.Generation, state.ReadsRecalled = c.placement.Epoch, true
		if err := c.sweepFormerOwners(ctx); err != nil {
			return err
		}
	}
	c.State = state
	return c.save()
}

// resumeAdoption gives the move the state and the command that Start gives an adopted one.
func (c *coordinator) resumeAdoption() error {
	c.State = moveState{Phase: Preparing, Adopted: true, Answered: c.State.Answered}
	if err := c.save(); err != nil {
		return err
	}
	return c.lease.Exec(
		c.Control.Schema.SQL(`UPDATE {schema}.moves SET serial = serial + 1, "order" = $2 WHERE id = $1`),
		c.ID, Command{Action: Finish})
}

// replicatedTables lists the tables that this move's replicas on the shards were made for.
func (c *coordinator) replicatedTables(ctx context.Context) (tables []string, err error) {
	err = c.eachShard(ctx, func(ctx context.Context, shard *source.Shard) error {
		target, err := c.openReplica(shard)
		if err != nil {
			return err
		}
		defer target.Close()
		checkpoints, err := managed.ReadCheckpoints(ctx, target)
		for _, state := range checkpoints {
			for _, id := range state.Views {
				parts := replicaViewID.FindStringSubmatch(id)
				if parts == nil {
					continue
				}
				if generation, _ := strconv.ParseInt(parts[2], 10, 64); generation >= c.ID { // or an earlier move's
					tables = append(tables, parts[1])
				}
			}
		}
		return pg.IgnoreMissing(err)
	})
	return lists.Union(tables), err
}

// replicaViewID matches the sink.View.ID of a replica's table, and gives the table and the replica's label.
var replicaViewID = regexp.MustCompile(`(?s)^(.*)/0/(\d+)$`)
