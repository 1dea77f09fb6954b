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
		partitions, err := c.readPartitions(ctx, shard.DB, shard.Name)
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

// requirePartitions costs a cutover nothing on a shard that has none.
func (c *coordinator) requirePartitions(ctx context.Context, db pg.Querier, shard string) (err error) {
	if len(c.Progress.Partitions[shard]) > 0 {
		_, err = c.readPartitions(ctx, db, shard)
	}
	return err
}

// readPartitions gives a disturbance if one that is recorded is not among them. Unlike pg_partition_tree, it takes no locks.
func (c *coordinator) readPartitions(ctx context.Context, db pg.Querier, shard string) ([]uint32, error) {
	var tables []string
	for _, name := range c.shardedTables() {
		tables = append(tables, source.Qualified(c.Config.Tables[name]))
	}
	partitions, err := pg.Column[uint32](ctx, db, `
		WITH RECURSIVE node(oid, root) AS (
			SELECT to_regclass(name)::oid, true FROM unnest($1::text[]) name
			UNION ALL SELECT inhrelid, false FROM node JOIN pg_inherits ON inhparent = node.oid WHERE NOT inhdetachpending)
		SELECT oid FROM node WHERE NOT root ORDER BY oid`, tables)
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
