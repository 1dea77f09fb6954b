package source

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// Partitions is the part of a table that a backfill covers.
type Partitions struct {
	// Leaves are the OIDs of those to read. If there are none, it reads the rows in Regions.
	Leaves  []uint32       `json:"leaves,omitempty"`
	Regions schema.Regions `json:"regions,omitempty"`
	// Sweeps is set if targets are to remove the rows in Regions that it does not find.
	Sweeps bool `json:"sweeps,omitempty"`
}

// Of returns a copy of a shape that has only the leaves to read.
func (p *Partitions) Of(shape *Shape) *Shape {
	oids, part := p.Leaves, *shape
	if len(oids) == 0 {
		oids = shape.Overlapping(p.Regions)
	}
	part.Leaves = lists.Filter(shape.Leaves, func(leaf Leaf) bool { return slices.Contains(oids, leaf.OID) })
	return &part
}

// RequestPartitions queues a backfill of a part of a table, for every target, and returns its ID. Its empty list of
// keys keeps it from being taken for one of the whole table.
func (m Metadata) RequestPartitions(ctx context.Context, table string, part Partitions) (id int64, err error) {
	id, err = pg.Value[int64](ctx, m.own, `
		INSERT INTO {schema}.backfills (table_name, keys, target, if_missing, progress)
		VALUES ($1, '{}', '', false, $2) RETURNING id`, table, ScanCursor{Partitions: &part})
	if err != nil {
		return 0, pg.NotSetUp(err)
	}
	return id, m.Wake(ctx)
}
