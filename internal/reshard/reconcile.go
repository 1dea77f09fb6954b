package reshard

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink/managed"
)

// reconcile completes a cutover that only one of its shards has committed, and publishes the owners that the shards enforce.
func (c *coordinator) reconcile(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if c.tenures, err = control.AskShards(ctx, c.shards); err != nil {
		return err
	}
	for _, unit := range c.units {
		owner, epoch := c.tenures.Owner(c.ID, unit)
		for _, name := range []string{otherEnd(unit, owner), owner} {
			tenure, known := c.tenures[name].Units[unit]
			if !known {
				return fmt.Errorf("shard %s has forgotten the move: %w", name, errDeposed)
			}
			if tenure.Epoch == epoch {
				continue
			}
			if err := c.complete(ctx, unit, c.shards[name], name == owner, epoch); err != nil {
				return fmt.Errorf("complete the cutover of %v on %s: %w", unit, name, err)
			}
			c.tenures[name].Units[unit] = source.Tenure{Owned: name == owner, Epoch: epoch}
		}
	}
	enforced, published := c.tenures.Correct(c.placement), c.placement.Move.Writes
	unpublished := func(unit placement.Unit) bool { return !slices.Contains(published, unit) }
	if enforced.Epoch == c.placement.Epoch && len(enforced.Move.Writes) == len(published) && !slices.ContainsFunc(enforced.Move.Writes, unpublished) {
		return nil
	}
	enforced.Epoch = max(enforced.Epoch, c.placement.Epoch+1)
	return c.publish(enforced, "completed an interrupted cutover")
}

func (c *coordinator) complete(ctx context.Context, unit placement.Unit, shard *source.Shard, owned bool, epoch int64) error {
	peer := c.shards[otherEnd(unit, shard.Name)]
	var pairs []sequencePair
	if owned {
		// The replica had every change when the peer closed, but the shard may have been restored since.
		if err := c.requireApplied(ctx, shard, peer, c.tenures[peer.Name].Units[unit].Barrier); err != nil {
			return err
		}
		given, err := c.readSequences(ctx, peer)
		if err != nil {
			return err
		}
		taken, err := c.readSequences(ctx, shard)
		if err != nil {
			return err
		}
		pairs = pairSequences(given, taken)
	}
	c.log.Warn().Stringer("unit", unit).Str("shard", shard.Name).Msg("completing an interrupted cutover")
	return c.change(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
		if err := advanceSequences(ctx, peer, tx, pairs); err != nil {
			return err
		}
		return setTenure(ctx, tx, shard, unit, owned, epoch, schema.Position{})
	})
}

func (c *coordinator) requireApplied(ctx context.Context, shard, peer *source.Shard, barrier schema.Position) error {
	replica, err := c.openReplica(shard)
	if err != nil {
		return err
	}
	defer replica.Close()
	standing, err := managed.ReadCheckpoints(ctx, replica)
	if pg.Missing(err) {
		return c.lostHandover(shard, peer)
	}
	if at := standing.Freshness(peer.Name); err == nil && barrier.Compare(schema.Position{Era: at.Era, Commit: at.Through}) > 0 {
		return waitingFor("its replica is catching up with %s", peer.Name)
	}
	return err
}

// lostHandover leaves the way back to the operator: a later backup may have writes that the peer never received.
func (c *coordinator) lostHandover(shard, peer *source.Shard) error {
	return source.Problem{
		Cause: "it has lost the rows that it was handed, as after a restore to before the move",
		Fix: fmt.Sprintf("restore a later backup, or to go on from the copy on %s, advance that shard's sequences past its rows and run there: "+
			"UPDATE %s SET owned = true, settled = false, epoch = %d WHERE %s IN (source, destination) AND NOT owned AND epoch > %d",
			peer.Name, pg.Ident(peer.Schema.Name, "units"), c.placement.Epoch+1, pg.Literal(shard.Name), c.ID),
	}
}
