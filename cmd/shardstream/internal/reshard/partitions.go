package reshard

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// followPartitions records the shards' partitions, or returns a staleCopy if one has been dropped or detached. That
// removes rows from an owner or from a copy, and the stream has no deletes for them.
func (c *coordinator) followPartitions(ctx context.Context) error {
	// all stays nil if it is empty, as it is when read from the control database. Otherwise save would see a change.
	var all map[string][]uint32
	err := c.eachShardBriefly(ctx, func(ctx context.Context, shard *source.Shard) error {
		partitions, err := c.readPartitions(ctx, shard, shard.Name, c.tables.copyableOn(shard.Name))
		if len(partitions) > 0 {
			if all == nil {
				all = map[string][]uint32{}
			}
			all[shard.Name] = partitions
		}
		return err
	})
	if err == nil {
		c.State.Partitions = all
	}
	return err
}

// requireRelations is a cutover's last check of a shard. It returns a staleCopy if a table has been renamed or dropped,
// or has lost a partition. Capture reports that only after it next reads the catalogue, and until then the replica may
// be missing changes.
func (c *coordinator) requireRelations(ctx context.Context, db pg.Querier, shard string, shapes []*source.Shape) error {
	names := lists.Map(shapes, (*source.Shape).Qualified)
	renamed, err := pg.Column[string](ctx, db, `
		SELECT name FROM unnest($1::text[], $2::oid[]) t(name, oid) WHERE to_regclass(name) IS DISTINCT FROM oid`,
		names, oidsOf(shapes))
	if len(renamed) > 0 {
		return staleCopy("table " + renamed[0] + " on " + shard + " was renamed or dropped")
	}
	if err == nil && len(c.State.Partitions[shard]) > 0 {
		_, err = c.readPartitions(ctx, db, shard, shapes)
	}
	return err
}

// readPartitions lists the OIDs of the tables' partitions, or returns a staleCopy if a recorded one is not among them.
// It avoids pg_partition_tree, which takes locks.
func (c *coordinator) readPartitions(
	ctx context.Context, db pg.Querier, shard string, shapes []*source.Shape,
) ([]uint32, error) {
	partitions, err := pg.Column[uint32](ctx, db, `
		WITH RECURSIVE node(oid, root) AS (
			SELECT unnest($1::oid[]), true
			UNION ALL SELECT inhrelid, false
			FROM node JOIN pg_inherits ON inhparent = node.oid WHERE NOT inhdetachpending)
		SELECT oid FROM node WHERE NOT root ORDER BY oid`, oidsOf(shapes))
	if err != nil {
		return nil, err
	}
	for _, recorded := range c.State.Partitions[shard] {
		if _, present := slices.BinarySearch(partitions, recorded); !present {
			return nil, staleCopy("a partition on " + shard + " was dropped or detached")
		}
	}
	return partitions, nil
}
