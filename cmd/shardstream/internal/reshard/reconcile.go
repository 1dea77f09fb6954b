package reshard

import (
	"context"
	"fmt"
	"maps"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink/managed"
)

// reconcile completes any cutover that only one of its two shards has committed. It then publishes the owners that the
// shards enforce, if the control database has others.
func (c *coordinator) reconcile(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, shardTimeout)
	defer cancel()
	if c.ownerships, err = control.AskShards(ctx, c.shards); err != nil {
		return err
	}
	for _, unit := range c.units {
		owner, epoch := c.ownerships.Owner(c.ID, unit)
		for _, name := range []string{otherEnd(unit, owner), owner} {
			ownership, known := c.ownerships[name].Units[unit]
			if !known {
				return fmt.Errorf("shard %s has forgotten the move: %w", name, errDeposed)
			}
			if ownership.Epoch == epoch {
				continue
			}
			if err := c.completeCutover(ctx, unit, c.shards[name], name == owner, epoch); err != nil {
				return fmt.Errorf("complete the cutover of %v on %s: %w", unit, name, err)
			}
			c.ownerships[name].Units[unit] = source.UnitOwnership{Owned: name == owner, Epoch: epoch}
		}
	}
	if err := c.completeAnnouncement(ctx); err != nil {
		return err
	}
	enforced, published := c.ownerships.Correct(c.placement), c.placement.Move.Writes
	if enforced.Epoch == c.placement.Epoch && maps.Equal(lists.Set(enforced.Move.Writes), lists.Set(published)) {
		return nil
	}
	enforced.Epoch = max(enforced.Epoch, c.placement.Epoch+1)
	return c.publish(enforced, "completed an interrupted cutover")
}

// completeAnnouncement publishes the placement that a shard has been told of, if the control database has not. Routers
// may have had it from the shard, so its epoch must not be given to another.
func (c *coordinator) completeAnnouncement(ctx context.Context) error {
	for _, known := range c.ownerships {
		if r := known.Routing; r != nil && r.Move != nil && r.Move.ID == c.ID && r.Epoch > c.placement.Epoch {
			c.State.ReadsRecalled = c.State.ReadsRecalled || len(r.Move.Reads) < len(c.placement.Move.Reads)
			return c.announce(ctx, *r, "completed an interrupted announcement")
		}
	}
	return nil
}

// completeCutover records on a shard the cutover that the unit's other shard has committed.
func (c *coordinator) completeCutover(
	ctx context.Context, unit placement.Unit, shard *source.Shard, owned bool, epoch int64,
) error {
	peer := c.shards[otherEnd(unit, shard.Name)]
	var pairs []sequencePair
	if owned {
		// The replica had every change when the peer committed, but the shard may since have been restored from a
		// backup.
		if err := c.requireApplied(ctx, shard, peer, c.ownerships[peer.Name].Units[unit].Barrier); err != nil {
			return err
		}
		srcSequences, err := c.readSequences(ctx, peer)
		if err != nil {
			return err
		}
		dstSequences, err := c.readSequences(ctx, shard)
		if err != nil {
			return err
		}
		pairs = pairSequences(srcSequences, dstSequences)
	}
	c.log.Warn().Stringer("unit", unit).Str("shard", shard.Name).Msg("completing an interrupted cutover")
	return c.transact(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
		if err := advanceSequences(ctx, peer, tx, pairs); err != nil {
			return err
		}
		return recordCutover(ctx, tx, shard, unit, owned, epoch, schema.Position{})
	})
}

// requireApplied fails unless the shard's replica has applied the peer's changes up to the barrier.
func (c *coordinator) requireApplied(ctx context.Context, shard, peer *source.Shard, barrier schema.Position) error {
	replica, err := c.openReplica(shard)
	if err != nil {
		return err
	}
	defer replica.Close()
	checkpoints, err := managed.ReadCheckpoints(ctx, replica)
	if pg.Missing(err) {
		return c.lostRows(shard, peer)
	}
	at := checkpoints.Freshness(peer.Name)
	if err == nil && barrier.Compare(schema.Position{Era: at.Era, Commit: at.Through}) > 0 {
		return waitingFor("its replica is catching up with %s", peer.Name)
	}
	return err
}

// lostRows leaves recovery to the operator, since a later backup may have writes that the peer never received.
func (c *coordinator) lostRows(shard, peer *source.Shard) error {
	return source.Problem{
		Cause: "it has lost the rows that it was handed, as after a restore to before the move",
		Fix: fmt.Sprintf("restore a later backup, or to go on from the copy on %s, "+
			"advance that shard's sequences past its rows and run there: "+
			"UPDATE %s SET owned = true, settled = false, epoch = %d "+
			"WHERE %s IN (source, destination) AND NOT owned AND epoch > %d",
			peer.Name, pg.Ident(peer.Schema.Name, "units"), c.placement.Epoch+1, pg.Literal(shard.Name), c.ID),
	}
}
