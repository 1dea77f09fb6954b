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
	"github.com/shardstream/shardstream/schema/placement"
)

var errDeposed = errors.New("another coordinator may have taken over")

// claim raises the term on every shard of the move, so that no earlier coordinator can change one again,
// and then gives the move to the shards that lack it.
func (c *coordinator) claim(ctx context.Context) error {
	if c.terms != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	terms, known := map[string]int64{}, map[string]*placement.Routing{}
	err := c.eachShard(func(shard *source.Shard) error {
		var term int64
		var routing *placement.Routing
		err := shard.QueryRow(ctx, shard.Schema.SQL(`UPDATE {schema}.ownership SET term = term + 1 RETURNING term, routing`)).Scan(&term, &routing)
		terms[shard.Name], known[shard.Name] = term, routing
		return err
	})
	// A process that slept until now has just claimed the shards too, and must go no further.
	if err = errors.Join(err, c.lease.exec("SELECT")); err != nil {
		return err
	}
	c.terms = terms
	err = c.eachShard(func(shard *source.Shard) error {
		switch routing := known[shard.Name]; {
		case c.Progress.Phase == Sealing, routing != nil && routing.Move != nil && routing.Move.ID == c.ID:
			return nil
		case routing != nil && routing.Epoch >= c.ID:
			return source.Problem{Cause: "it knows a later placement than the control database", Fix: pg.ErrNotSetUp.Error()}
		}
		return c.install(ctx, shard, c.placement.Routing)
	})
	if err != nil {
		c.terms = nil
	}
	return err
}

// begin opens a transaction on a shard that can commit only while this coordinator has the shard's latest term.
// It waits for synchronous standbys, so that a failover cannot bring back an owner.
func (c *coordinator) begin(ctx context.Context, shard *source.Shard) (pgx.Tx, error) {
	tx, err := shard.BeginTx(ctx, pgx.TxOptions{BeginQuery: `BEGIN; SET LOCAL synchronous_commit = on; SET LOCAL lock_timeout = '2s'`})
	if err != nil {
		return nil, err
	}
	current, err := tx.Exec(ctx, shard.Schema.SQL(`SELECT FROM {schema}.ownership WHERE term = $1 FOR SHARE`), c.terms[shard.Name])
	if err == nil && current.RowsAffected() == 0 {
		err = errDeposed
	}
	if err != nil {
		rollBack(tx)
	}
	return tx, err
}

// rollBack works after the transaction's context has ended, and after a commit.
func rollBack(tx pgx.Tx) {
	ctx, cancel := context.WithTimeout(context.Background(), leaseLife)
	defer cancel()
	_ = tx.Rollback(ctx) // if it fails, the connection is closed instead
}

// change runs one such transaction.
func (c *coordinator) change(ctx context.Context, shard *source.Shard, do func(context.Context, pgx.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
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

func (c *coordinator) exec(ctx context.Context, shard *source.Shard, sql string, args ...any) error {
	return c.change(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, sql, args...)
		return err
	})
}

// install makes a shard's fence follow a routing, in place of any earlier one.
func (c *coordinator) install(ctx context.Context, shard *source.Shard, routing placement.Routing) error {
	functions, err := fence.FunctionsSQL(shard, routing)
	if err != nil {
		return err
	}
	return c.change(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, functions); err != nil {
			return err
		}
		var statements pgx.Batch
		// The units outlast their move, for the writers that are in its functions as it closes.
		if routing.Move != nil {
			statements.Queue(shard.Schema.SQL(`DELETE FROM {schema}.units`))
		}
		statements.Queue(shard.Schema.SQL(`UPDATE {schema}.ownership SET routing = $1`), routing)
		handsOver := false
		for _, unit := range c.units {
			if routing.Move != nil && joins(unit, shard.Name) {
				switched := slices.Contains(routing.Move.Writes, unit)
				handsOver = handsOver || switched && unit.From == shard.Name
				statements.Queue(shard.Schema.SQL(`INSERT INTO {schema}.units VALUES ($1, $2, $3, $4, $5, $6)`),
					unit.From, unit.To, unit.Bucket, switched == (unit.To == shard.Name), routing.Move.ID, !switched)
			}
		}
		if handsOver {
			if err := requireNoBackfill(ctx, tx, shard); err != nil {
				return err
			}
		}
		return tx.SendBatch(ctx, &statements).Close()
	})
}

// announce publishes a placement that changes no write owner. The shards hear first, so that they can always restore it.
func (c *coordinator) announce(ctx context.Context, routing placement.Routing, reason string) error {
	err := c.eachShard(func(shard *source.Shard) error {
		return c.exec(ctx, shard, shard.Schema.SQL(`UPDATE {schema}.ownership SET routing = $1`), routing)
	})
	if err != nil {
		return err
	}
	return c.publish(routing, reason)
}

// requireNoBackfill keeps a shard from handing keys over while it could still publish rows that it read as their owner.
// The lock makes a backfill that is asked for meanwhile see the new ownership.
func requireNoBackfill(ctx context.Context, tx pgx.Tx, shard *source.Shard) error {
	if _, err := tx.Exec(ctx, shard.Schema.SQL(`LOCK TABLE {schema}.backfills IN SHARE MODE`)); err != nil {
		return err
	}
	running, err := pg.Column[string](ctx, tx, shard.Schema.SQL(`
		SELECT table_name FROM {schema}.backfills WHERE finished_at IS NULL AND (moving OR NOT `+source.Unsettled+`) LIMIT 1`))
	if len(running) > 0 {
		return waitingFor("waiting for the backfill of %s from %s", running[0], shard.Name)
	}
	return err
}

// setTenure is a compare-and-set: a shard's account of a unit only ever moves to a later epoch.
func setTenure(ctx context.Context, tx pgx.Tx, shard *source.Shard, unit placement.Unit, owned bool, epoch int64, barrier schema.Position) error {
	set, err := tx.Exec(ctx, shard.Schema.SQL(`
		UPDATE {schema}.units SET owned = $4, epoch = $5, barrier = $6, settled = false
		WHERE (source, destination, bucket) = ($1, $2, $3) AND epoch < $5`), unit.From, unit.To, unit.Bucket, owned, epoch, barrier)
	if err == nil && set.RowsAffected() == 0 {
		return fmt.Errorf("shard %s knows a later cutover of %v: %w", shard.Name, unit, errDeposed)
	}
	return err
}

// requestBackfills queues one of each table.
func requestBackfills(ctx context.Context, tx pgx.Tx, shard *source.Shard, tables []string, scope schema.Scope) error {
	var scopes []schema.Scope
	for _, scope.Table = range tables {
		scopes = append(scopes, scope)
	}
	_, err := shard.QueueBackfills(ctx, tx, scopes...)
	return err
}
