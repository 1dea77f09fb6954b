package lookup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// wantedRow is a match whose row is to be read, with the stored key that it must still have, and where.
type wantedRow struct {
	*Match
	key     []byte
	inRange index.Window
}

// fetchRows reads matches' rows from the shards that hold them, and from no other.
// It drops the matches that no longer have a row with their key, in the range.
func (f *Finder) fetchRows(
	ctx context.Context, s *search, d *index.Definition, inRange index.Window, results []Result,
) error {
	type origin struct{ shard, table string }
	byOrigin := map[origin][]wantedRow{}
	for _, result := range results {
		for i := range result.Matches {
			match := &result.Matches[i]
			from := origin{match.Shard, match.Table}
			byOrigin[from] = append(byOrigin[from], wantedRow{match, result.page.Key, inRange})
		}
	}
	err := inParallel(byOrigin, func(from origin, wanted []wantedRow) error {
		shard, d := f.watched[from.shard], d.For(from.table)
		if shard == nil {
			return fmt.Errorf("shard %s is not in this process's configuration", from.shard)
		}
		return shard.blame(shard.withConnection(ctx, func() error { return shard.fetchTenants(ctx, s, d, wanted) }))
	})
	for i := range results {
		results[i].Matches = slices.DeleteFunc(results[i].Matches, func(m Match) bool { return m.Row == nil })
	}
	return err
}

// fetchTenants reads each relation in turn. There are several if each tenant has a schema.
func (w *watchedShard) fetchTenants(ctx context.Context, s *search, d *index.Definition, wanted []wantedRow) error {
	byTenant := map[string][]wantedRow{"": wanted}
	if entry, _ := w.config.Table(d.View.Table); entry.Schemas != "" {
		byTenant = lists.Group(wanted, func(row wantedRow) string { return row.ShardKey })
	}
	shapes, err := w.shapesOf(ctx, d.View.Table, slices.Collect(maps.Keys(byTenant)))
	for i := 0; err == nil && i < len(shapes); i++ {
		err = w.query(ctx, shapes[i], func(shape *rowShape) error {
			return w.fetchRelation(ctx, s, shape, d, byTenant[shape.Tenant()])
		})
	}
	return err
}

func (w *watchedShard) fetchRelation(
	ctx context.Context, s *search, shape *rowShape, d *index.Definition, wanted []wantedRow,
) error {
	p, err := d.Project(shape.table)
	if err != nil {
		return err
	}
	byIdentity := lists.Group(wanted, func(row wantedRow) string { return cmp.Or(row.LongID, row.ID) })
	err = w.FetchRows(ctx, shape.Shape, shape.table, slices.Collect(maps.Keys(byIdentity)), func(tuple schema.Tuple) {
		row := shape.table.Row(tuple)
		for _, match := range byIdentity[string(shape.table.AppendTupleIdentity(nil, tuple))] {
			if sort, has := p.HasKey(row, match.key); has && match.inRange.Holds(d.PositionOf(&Match{Sort: sort})) {
				match.Row = s.keep(index.AppendRow(nil, shape.table, row))
			}
		}
	})
	return cmp.Or(err, s.checkSize())
}
