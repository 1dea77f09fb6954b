package reshard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

var errDeposed = errors.New("another coordinator may have taken over")

// raiseTerms raises the term on every shard of the move, so that no earlier coordinator can change one again. It then
// installs the move on the shards that do not have it yet.
func (c *coordinator) raiseTerms(ctx context.Context) error {
	if c.terms != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, shardTimeout)
	defer cancel()
	terms, known := map[string]int64{}, map[string]*placement.Routing{}
	err := c.eachShard(ctx, func(ctx context.Context, shard *source.Shard) (err error) {
		terms[shard.Name], known[shard.Name], err = shard.RaiseTerm(ctx)
		return err
	})
	// A process that was frozen and lost its lease has just raised the terms too. It must stop here.
	if err = errors.Join(err, c.lease.Exec("SELECT")); err != nil {
		return err
	}
	if err := c.requireCurrentRecord(ctx); err != nil {
		return err
	}
	c.terms = terms
	err = c.eachShard(ctx, func(ctx context.Context, shard *source.Shard) error {
		routing := known[shard.Name]
		if c.State.Phase == Sealing || routing != nil && routing.Move != nil && routing.Move.ID == c.ID {
			return nil
		}
		if routing != nil && routing.Epoch >= c.ID {
			return errRecordLost
		}
		return c.introduce(ctx, shard)
	})
	if err != nil {
		c.terms = nil
	}
	return err
}

// introduce installs the move on a shard that does not have it.
//
// If reads or writes have been switched, the shard has been restored to before the move, and has the rows that it had
// then. So it gets the move as that began. It takes keys only through reconcile, which makes sure that it has their
// rows.
func (c *coordinator) introduce(ctx context.Context, shard *source.Shard) error {
	// The shard may have missed an earlier move too, which its record would no longer show afterwards.
	if err := c.fences.Keep(ctx, shard); err != nil {
		return err
	}
	known, err := control.AskShards(ctx, c.shards)
	if err != nil {
		return err
	}
	routing, move := c.placement.Routing, *c.placement.Move
	routing.Move, move.Reads = &move, nil
	move.Writes = lists.Filter(move.Writes, func(unit placement.Unit) bool {
		owner, epoch := known.Owner(c.ID, unit)
		return c.State.Adopted || owner == unit.To && epoch == c.ID
	})
	return c.install(ctx, shard, routing)
}

// begin opens a transaction on a shard that can commit only while this coordinator has the shard's latest term.
// It waits for synchronous standbys, so that a failover cannot bring back an owner.
func (c *coordinator) begin(ctx context.Context, shard *source.Shard) (pgx.Tx, error) {
	tx, err := shard.BeginTx(ctx, pgx.TxOptions{
		BeginQuery: `BEGIN; SET LOCAL synchronous_commit = on; SET LOCAL lock_timeout = '2s'`,
	})
	if err != nil {
		return nil, err
	}
	latest, err := shard.In(tx).HoldTerm(ctx, c.terms[shard.Name])
	if err == nil && !latest {
		err = errDeposed
	}
	if err != nil {
		rollBack(tx)
	}
	return tx, err
}

// rollBack works after the transaction's context has ended, and after a commit.
func rollBack(tx pgx.Tx) {
	ctx, cancel := context.WithTimeout(context.Background(), control.LeaseTimeout)
	defer cancel()
	_ = tx.Rollback(ctx) // if it fails, the connection is closed instead
}

// transact runs do in a transaction from begin, and commits it.
func (c *coordinator) transact(ctx context.Context, shard *source.Shard, do func(context.Context, pgx.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, shardTimeout)
	defer cancel()
	tx, err := c.begin(ctx, shard)
	if err != nil {
		return err
	}
	defer rollBack(tx)
	if err := do(ctx, tx); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

func (c *coordinator) exec(ctx context.Context, shard *source.Shard, sql string) error {
	return c.transact(ctx, shard, func(ctx context.Context, tx pgx.Tx) error { return pg.Exec(ctx, tx, sql) })
}

// install makes a shard's fence enforce a routing, in place of any earlier one.
func (c *coordinator) install(ctx context.Context, shard *source.Shard, routing placement.Routing) error {
	return c.transact(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
		// A routing with no move keeps the last move's units, for writers that are still in the earlier functions.
		if err := fence.Install(ctx, shard, tx, routing); err != nil || routing.Move == nil {
			return err
		}
		return c.installUnits(ctx, tx, shard, routing.Move)
	})
}

func (c *coordinator) installUnits(ctx context.Context, tx pgx.Tx, shard *source.Shard, move *placement.Move) error {
	units := lists.Filter(c.units, func(u placement.Unit) bool { return involves(u, shard.Name) })
	// An adopted move starts with its writes switched, so installing it takes the keys from their old shard.
	lost := func(u placement.Unit) bool { return u.From == shard.Name && slices.Contains(move.Writes, u) }
	if slices.ContainsFunc(units, lost) {
		if err := requireNoBackfill(ctx, tx, shard); err != nil {
			return err
		}
	}
	return shard.ReplaceUnits(ctx, tx, move, units)
}

// announce publishes a placement that changes no write owner. It is stored on the shards first, so that a lost control
// database can always be recovered from them.
func (c *coordinator) announce(ctx context.Context, routing placement.Routing, reason string) error {
	err := c.eachShard(ctx, func(ctx context.Context, shard *source.Shard) error {
		return c.transact(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
			return shard.In(tx).SetRouting(ctx, routing)
		})
	})
	if err != nil {
		return err
	}
	return c.publish(routing, reason)
}

// requireNoBackfill keeps a shard from giving up keys while a backfill could still publish rows that it read as
// their owner. It locks the queue, so that a backfill which is requested meanwhile sees the new ownership.
func requireNoBackfill(ctx context.Context, tx pgx.Tx, shard *source.Shard) error {
	table, err := shard.In(tx).LockBackfills(ctx)
	if table != "" {
		return waitingFor("waiting for the backfill of %s from %s", table, shard.Name)
	}
	return err
}

// recordCutover sets whether a shard owns a unit. It fails if the shard knows of a cutover at this epoch or later.
func recordCutover(
	ctx context.Context, tx pgx.Tx, shard *source.Shard, unit placement.Unit,
	owned bool, epoch int64, barrier schema.Position,
) error {
	recorded, err := shard.In(tx).RecordCutover(ctx, unit, owned, epoch, barrier)
	if err == nil && !recorded {
		return fmt.Errorf("shard %s knows a later cutover of %v: %w", shard.Name, unit, errDeposed)
	}
	return err
}

// requestBackfills queues a backfill of each table, with the rest of its scope as given.
func requestBackfills(ctx context.Context, tx pgx.Tx, shard *source.Shard, tables []string, scope schema.Scope) error {
	scopes := lists.Map(tables, func(table string) schema.Scope {
		scope.Table = table
		return scope
	})
	_, err := shard.In(tx).RequestBackfills(ctx, scopes...)
	return err
}

// backfill is requestBackfills in a transaction of its own.
func (c *coordinator) backfill(ctx context.Context, shard *source.Shard, tables []string, scope schema.Scope) error {
	return c.transact(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
		return requestBackfills(ctx, tx, shard, tables, scope)
	})
}
