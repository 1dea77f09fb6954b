package reshard

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// followPartitions records the shards' partitions, or gives a disturbance if one has been dropped or detached.
// That takes rows from an owner or from a copy, and no record tells a replica of it.
func (c *coordinator) followPartitions(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var all map[string][]uint32
	err := c.eachShard(func(shard *source.Shard) error {
		partitions, err := c.readPartitions(ctx, shard, shard.Name, c.tables.carriedOn(shard.Name))
		if len(partitions) > 0 {
			if all == nil {
				all = map[string][]uint32{}
			}
			all[shard.Name] = partitions
		}
		return err
	})
	if err == nil {
		c.Progress.Partitions = all
	}
	return err
}

// requireRelations is a cutover's last look at a shard. It gives a disturbance if a table has lost its name or a
// partition, which capture reports only after its own next look. Changes could meanwhile have passed the replica by.
func (c *coordinator) requireRelations(ctx context.Context, db pg.Querier, shard string, shapes []*source.Shape) error {
	var names []string
	for _, shape := range shapes {
		names = append(names, shape.Qualified())
	}
	renamed, err := pg.Column[string](ctx, db, `
		SELECT name FROM unnest($1::text[], $2::oid[]) t(name, oid) WHERE to_regclass(name) IS DISTINCT FROM oid`,
		names, oidsOf(shapes))
	if len(renamed) > 0 {
		return disturbance("table " + renamed[0] + " on " + shard + " was renamed or dropped")
	}
	if err == nil && len(c.Progress.Partitions[shard]) > 0 {
		_, err = c.readPartitions(ctx, db, shard, shapes)
	}
	return err
}

// readPartitions gives a disturbance if one that is recorded is not among them. Unlike pg_partition_tree, it takes no locks.
func (c *coordinator) readPartitions(
	ctx context.Context, db pg.Querier, shard string, shapes []*source.Shape,
) ([]uint32, error) {
	partitions, err := pg.Column[uint32](ctx, db, `
		WITH RECURSIVE node(oid, root) AS (
			SELECT unnest($1::oid[]), true
			UNION ALL SELECT inhrelid, false FROM node JOIN pg_inherits ON inhparent = node.oid WHERE NOT inhdetachpending)
		SELECT oid FROM node WHERE NOT root ORDER BY oid`, oidsOf(shapes))
	if err != nil {
		return nil, err
	}
	for _, recorded := range c.Progress.Partitions[shard] {
		if _, present := slices.BinarySearch(partitions, recorded); !present {
			return nil, disturbance("a partition on " + shard + " was dropped or detached")
		}
	}
	return partitions, nil
}
