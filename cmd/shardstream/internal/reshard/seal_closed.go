package reshard

import (
	"context"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink/replica"
)

// sealClosedMove installs the final placement on a shard that still has a move open which the control database has
// closed. That happens if it was lost after another shard had the final placement. It changes no key's owner.
func (k *fenceKeeper) sealClosedMove(ctx context.Context, open placement.Routing) error {
	final, _ := k.control.PlacementAfter(ctx, open.Epoch) // the watcher reports an outage
	if final == nil || final.Move != nil {
		return nil
	}
	ownership, err := k.shard.Ownership(ctx)
	if err != nil {
		return err
	}
	shards, spec := open.Shards, open.Spec
	for unit, known := range ownership.Units {
		if known.Owned == (unit.To == k.shard.Name) {
			shards, spec = open.Move.Shards, &open.Move.Spec
		}
	}
	format, err := replica.Schema(k.config, replica.MoveKind).Version(ctx, k.shard)
	holdsCopies := format > 0
	if err != nil || holdsCopies || !slices.Equal(shards, final.Shards) || !reflect.DeepEqual(spec, final.Spec) ||
		!isOnOneSide(k.shard.Name, ownership) {
		return err
	}
	functions, err := fence.FunctionsSQL(k.shard, final.Routing)
	if err != nil {
		return err
	}
	return pgx.BeginTxFunc(ctx, k.shard, pgx.TxOptions{}, func(tx pgx.Tx) error {
		replaced, err := k.shard.Schema.On(tx).Exec(ctx,
			`UPDATE {schema}.ownership SET routing = $1 WHERE (routing ->> 'epoch')::bigint = $2`,
			final.Routing, open.Epoch)
		if err != nil || replaced.RowsAffected() == 0 {
			return err
		}
		return pg.Exec(ctx, tx, functions)
	})
}

// isOnOneSide tells whether a shard's units are all settled, and either all switched or none.
func isOnOneSide(shard string, ownership source.Ownership) bool {
	switched := 0
	for unit, known := range ownership.Units {
		if !known.Settled {
			return false
		}
		if known.Owned == (unit.To == shard) {
			switched++
		}
	}
	return switched == 0 || switched == len(ownership.Units)
}
