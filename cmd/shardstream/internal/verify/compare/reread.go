package compare

import (
	"context"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// Reread has the shards read some of a view's differences again by key, for that view's target. Each row is asked of
// the shard that has it, or else of the one where it would be written.
func (c *Comparison) Reread(ctx context.Context, t *Table, view *View, differences []*Difference) error {
	homes, unplaced := map[string]string{}, []string{}
	for _, key := range c.extraTenants(t, differences) {
		if owner, placed := c.placement.WriteOwner(key); placed {
			homes[key] = owner
		} else {
			unplaced = append(unplaced, key)
		}
	}
	if err := findTenants(ctx, t, c.Catalogues, unplaced, homes); err != nil {
		return err
	}
	byShard := lists.Group(differences, func(d *Difference) *source.Shard {
		local, parts := schema.SplitIdentity(d.Identity)
		for _, name := range []string{d.Shard, local, homes[parts[0]]} {
			if i := slices.IndexFunc(t.Shards, func(s *source.Shard) bool { return s.Name == name }); i >= 0 {
				return t.Shards[i]
			}
		}
		// Any shard that has the table can tell that the row is absent.
		hasTable := func(s *source.Shard) bool { return len(c.Catalogues[s.Name][t.Name]) > 0 }
		return t.Shards[max(0, slices.IndexFunc(t.Shards, hasTable))]
	})
	for shard, asked := range byShard {
		if _, err := shard.RequestRereads(ctx, t.Name, view.Target, lists.Map(asked, rereadOf)); err != nil {
			return blame.On("shard "+shard.Name, err)
		}
	}
	return nil
}

func rereadOf(d *Difference) source.Reread {
	row := source.Reread{Identity: d.Identity}
	for _, item := range d.Stored {
		if item.Place != "" {
			row.Places = append(row.Places, item.Place)
		}
	}
	return row
}

// OfAbsentTenants picks the extra rows whose shard key no shard has, in this table or in any other where an index can
// tell. All of a tenant's rows look extra if a shard was restored, or a URL leads to the wrong database.
func (c *Comparison) OfAbsentTenants(ctx context.Context, t *Table, differences []*Difference) ([]*Difference, error) {
	keys, homes := c.extraTenants(t, differences), map[string]string{}
	if err := findTenants(ctx, t, c.Catalogues, keys, homes); err != nil || len(homes) == len(keys) {
		return nil, err
	}
	shards := source.Shards{}
	for _, shard := range t.Shards {
		shards[shard.Name] = shard
	}
	all, err := Describe(ctx, c.Config, shards, nil)
	if err != nil {
		return nil, err
	}
	costly := func(shape *source.Shape) bool { return shape.Kind == schema.Sharded && !shape.KeyIndexed }
	for _, shard := range t.Shards {
		others := slices.DeleteFunc(slices.Concat(slices.Collect(maps.Values(all[shard.Name]))...), costly)
		if err := findOnShard(ctx, shard, others, keys, homes); err != nil {
			return nil, err
		}
	}
	return lists.Filter(differences, func(d *Difference) bool {
		key, extra := extraTenant(d)
		return extra && homes[key] == ""
	}), nil
}

// extraTenant gives the shard key of an extra row that is not local.
func extraTenant(d *Difference) (key string, ok bool) {
	local, parts := schema.SplitIdentity(d.Identity)
	return parts[0], d.Kind == Extra && local == ""
}

// extraTenants lists the shard keys of the extra rows, if the table's rows have any.
func (c *Comparison) extraTenants(t *Table, differences []*Difference) (keys []string) {
	entry, _ := c.Config.Table(t.Name)
	for _, d := range differences {
		if key, ok := extraTenant(d); ok && entry.Keyed() {
			keys = append(keys, key)
		}
	}
	return lists.Union(keys)
}

// findTenants adds to homes a shard for each of the keys that has rows in the table.
func findTenants(ctx context.Context, t *Table, catalogues Catalogues, keys []string, homes map[string]string) error {
	for _, shard := range t.Shards {
		if err := findOnShard(ctx, shard, catalogues[shard.Name][t.Name], keys, homes); err != nil {
			return err
		}
	}
	return nil
}

// findOnShard makes the shard the home of those keys that have none yet, and have a row or a schema in the relations.
func findOnShard(
	ctx context.Context, shard *source.Shard, relations []*source.Shape, keys []string, homes map[string]string,
) error {
	for _, shape := range relations {
		if _, wanted := slices.BinarySearch(keys, shape.Tenant()); wanted && shape.Kind == schema.PerSchema {
			homes[shape.Tenant()] = shard.Name
		}
		if shape.Kind != schema.Sharded || shape.Column(shape.ShardKey) == nil {
			continue
		}
		homeless := lists.Filter(keys, func(key string) bool { return homes[key] == "" })
		err := pg.InBatches(homeless, fetchBatch, func(batch []string) error {
			present, err := shard.PresentKeys(ctx, shape, batch)
			for _, key := range present {
				homes[key] = shard.Name
			}
			return err
		})
		if err != nil {
			return blame.On("shard "+shard.Name, err)
		}
	}
	return nil
}
