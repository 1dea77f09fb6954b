package admin

import (
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

func checkDistinct(shards []*shardPlan) {
	for i, plan := range shards {
		same := func(other *shardPlan) bool { return other.server.Instance == plan.server.Instance }
		if first := slices.IndexFunc(shards, same); first < i && plan.server.Instance != "" {
			plan.problem("it is the same database as %s: give each shard its own URL", shards[first].Name)
		}
	}
}

// held is a relation with the plan of the shard that has it.
type held struct {
	*source.Shape
	plan *shardPlan
}

// compareRelations finds what is wrong only between a table's relations, and gives their distinct shapes.
func (p *Pipeline) compareRelations(table string, relations []held, report reporter) (shapes []*schema.Table) {
	first := relations[0]
	for _, r := range relations {
		shape, err := r.Table()
		if r.plan.failed(err) || hasShape(shapes, shape) {
			continue
		}
		if !slices.Equal(r.PrimaryKey, first.PrimaryKey) {
			report(r.plan.ServerPlan, "table %s has the primary key %q, and on %s %q: make them alike", r.Label(), r.PrimaryKey, first.plan.Name, first.PrimaryKey)
		}
		p.checkKeyType(r.plan, table, r.Shape)
		shapes = append(shapes, shape)
	}
	entry, _ := p.Config.Table(table)
	lacking := func(column string) bool {
		return !entry.Matched && !slices.ContainsFunc(relations, func(r held) bool { return r.Find(column) != nil })
	}
	for _, column := range entry.Exclude {
		if lacking(column) {
			report(first.plan.ServerPlan, "table %s has no column %q to exclude: correct the name, since a misspelt one would be published", table, column)
		}
	}
	checkAliases(relations)
	for _, column := range entry.Only {
		if lacking(column) {
			first.plan.warn("table %s has no column %q, which its only lists: correct the name, or remove it", table, column)
		}
	}
	return shapes
}

// checkAliases finds a relation that would publish an excluded column, since only others have seen it renamed.
func checkAliases(relations []held) {
	aliases := map[string]string{}
	for _, r := range relations {
		maps.Copy(aliases, r.Aliases)
	}
	for _, name := range slices.Sorted(maps.Keys(aliases)) {
		if i := slices.IndexFunc(relations, func(r held) bool { return r.Column(name).Captured() && r.Published == 0 }); i >= 0 {
			relations[i].plan.problem("table %s: its column %q is what other shards have renamed the excluded %q to: add it to exclude",
				relations[i].Label(), name, aliases[name])
		}
	}
}

// checkPatterns finds the names in a pattern's entry that none of its tables has, which are likely misspelt.
func (p *Pipeline) checkPatterns(relations map[string][]held) {
	type use struct{ key, column string }
	found, where := map[use]bool{}, map[use]held{}
	for _, table := range slices.Sorted(maps.Keys(relations)) {
		entry, _ := p.Config.Table(table)
		uses := []use{{"shard_key", entry.ShardKey}}
		for _, column := range entry.Exclude {
			uses = append(uses, use{"exclude", column})
		}
		for _, u := range uses {
			if entry.Matched && u.column != "" {
				found[u] = found[u] || slices.ContainsFunc(relations[table], func(r held) bool { return r.Find(u.column) != nil })
				where[u] = relations[table][0]
			}
		}
	}
	for u, r := range where {
		if !found[u] {
			r.plan.warn("no table that the pattern matches has the column %q of its %s: correct the name", u.column, u.key)
		}
	}
}

func (p *Pipeline) checkKeyType(plan *shardPlan, table string, shape *source.Shape) {
	fitting := map[placement.KeyType][]string{placement.Integer: {"int2", "int4", "int8", "numeric"}, placement.UUID: {"uuid"}}
	wanted, key := p.Config.Placer().KeyType(), shape.Column(shape.ShardKey)
	if key != nil && fitting[wanted] != nil && !slices.Contains(fitting[wanted], key.Type.Name) {
		plan.warn("table %s: the placement takes %s keys, and %q is %s: a row whose key is not one stays with the shard that it came from",
			table, wanted, key.Name, key.Type.Name)
	}
}
