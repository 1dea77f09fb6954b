package admin

import (
	"slices"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

// compareShards finds what is wrong only between shards, and gives each table's distinct shapes.
func (p *Pipeline) compareShards(shards []*shardPlan) map[string][]*schema.Table {
	for i, plan := range shards {
		same := func(other *shardPlan) bool { return other.server.Instance == plan.server.Instance }
		if first := slices.IndexFunc(shards, same); first < i && plan.server.Instance != "" {
			plan.problem("it is the same database as %s: give each shard its own URL", shards[first].Name)
		}
	}
	shapes := map[string][]*schema.Table{}
	for _, name := range p.Config.TableNames() {
		holders := slices.DeleteFunc(slices.Clone(shards), func(plan *shardPlan) bool { return plan.shapes[name] == nil })
		for _, plan := range holders {
			table, err := plan.shapes[name].Table(name)
			if plan.failed(err) {
				continue
			}
			if first := holders[0]; !slices.Equal(table.PrimaryKey, first.shapes[name].PrimaryKey) {
				plan.problem("table %s has the primary key %q, and on %s %q: make them alike", name, table.PrimaryKey, first.Name, first.shapes[name].PrimaryKey)
			}
			p.checkKeyType(plan, name, plan.shapes[name])
			if !slices.ContainsFunc(shapes[name], func(known *schema.Table) bool { return known.Version() == table.Version() }) {
				shapes[name] = append(shapes[name], table)
			}
		}
		for _, column := range p.Config.Tables[name].Exclude {
			has := func(plan *shardPlan) bool { return plan.shapes[name].Column(column) != nil }
			if len(holders) > 0 && !slices.ContainsFunc(holders, has) {
				holders[0].problem("table %s has no column %q to exclude: correct the name, since a misspelt one would be published", name, column)
			}
		}
	}
	return shapes
}

func (p *Pipeline) checkKeyType(plan *shardPlan, table string, shape *source.Shape) {
	fitting := map[placement.KeyType][]string{placement.Integer: {"int2", "int4", "int8", "numeric"}, placement.UUID: {"uuid"}}
	wanted, key := p.Config.Placer().KeyType(), shape.Column(shape.ShardKey)
	if key != nil && fitting[wanted] != nil && !slices.Contains(fitting[wanted], key.Type.Name) {
		plan.warn("table %s: the placement takes %s keys, and %q is %s: a row whose key is not one stays with the shard that it came from",
			table, wanted, key.Name, key.Type.Name)
	}
}
