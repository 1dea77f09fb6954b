package setup

import (
	"maps"
	"slices"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// checkDistinct finds two shards whose URLs lead to the same database.
func checkDistinct(shards []*shardPlan) {
	for i, plan := range shards {
		same := func(other *shardPlan) bool { return other.server.Instance == plan.server.Instance }
		if first := slices.IndexFunc(shards, same); first < i && plan.server.Instance != "" {
			plan.block("it is the same database as %s: give each shard its own URL", shards[first].Name)
		}
	}
}

// shardRelation is a table as one shard has it, or as one tenant's schema there has it.
type shardRelation struct {
	*source.Shape
	plan *shardPlan
}

// compareRelations finds the problems that show only when all relations of a table are looked at together. It adds
// their shapes to the given ones.
func (p planner) compareRelations(table string, relations []shardRelation, shapes pipeline.Shapes, report severity) {
	first := relations[0]
	for _, r := range relations {
		shape, err := r.Table()
		if r.plan.failed(err) || !shapes.Add(shape) {
			continue
		}
		if !slices.Equal(r.PrimaryKey, first.PrimaryKey) {
			report(r.plan.ServerPlan, "table %s has the primary key %q, and on %s %q: make them alike",
				r.Label(), r.PrimaryKey, first.plan.Name, first.PrimaryKey)
		}
		p.checkKeyType(r.plan, table, r.Shape)
	}
	entry, _ := p.Config.Table(table)
	for _, column := range entry.Exclude {
		if !entry.Matched && !anyHas(relations, column) {
			report(first.plan.ServerPlan, "table %s has no column %q to exclude: "+
				"correct the name, since a misspelt one would be published", table, column)
		}
	}
	checkAliases(relations)
	for _, column := range entry.Only {
		if !entry.Matched && !anyHas(relations, column) {
			first.plan.warn("table %s has no column %q, which its only lists: correct the name, or remove it",
				table, column)
		}
	}
}

func anyHas(relations []shardRelation, column string) bool {
	return slices.ContainsFunc(relations, func(r shardRelation) bool { return r.Find(column) != nil })
}

// checkAliases keeps an excluded column from being published under a new name. A shard that saw the column being
// renamed goes on excluding it, but one that is only now set up has to be told.
func checkAliases(relations []shardRelation) {
	aliases := map[string]string{}
	for _, r := range relations {
		maps.Copy(aliases, r.Aliases)
	}
	for _, name := range lists.Keys(aliases) {
		i := slices.IndexFunc(relations, func(r shardRelation) bool {
			return r.Column(name).Captured() && r.Published == 0
		})
		if i >= 0 {
			relations[i].plan.block(
				"table %s: its column %q is what other shards have renamed the excluded %q to: add it to exclude",
				relations[i].Label(), name, aliases[name])
		}
	}
}

// checkPatterns warns of a column that a pattern's entry names and none of its tables has. It is likely misspelt.
func (p planner) checkPatterns(relations map[string][]shardRelation) {
	type use struct{ key, column string }
	found, where := map[use]bool{}, map[use]shardRelation{}
	for _, table := range lists.Keys(relations) {
		entry, _ := p.Config.Table(table)
		uses := []use{{"shard_key", entry.ShardKey}}
		for _, column := range entry.Exclude {
			uses = append(uses, use{"exclude", column})
		}
		for _, u := range uses {
			if entry.Matched && u.column != "" {
				found[u] = found[u] || anyHas(relations[table], u.column)
				where[u] = relations[table][0]
			}
		}
	}
	for u, r := range where {
		if !found[u] {
			r.plan.warn("no table that the pattern matches has the column %q of its %s: correct the name",
				u.column, u.key)
		}
	}
}

// fitting lists the Postgres types that suit a placement which does not take just any key.
var fitting = map[placement.KeyType][]string{
	placement.Integer: {"int2", "int4", "int8", "numeric"},
	placement.UUID:    {"uuid"},
}

func (p planner) checkKeyType(plan *shardPlan, table string, shape *source.Shape) {
	wanted, key := p.Config.Placer().KeyType(), shape.Column(shape.ShardKey)
	if key != nil && fitting[wanted] != nil && !slices.Contains(fitting[wanted], key.Type.Name) {
		plan.warn("table %s: the placement takes %s keys, and %q is %s: "+
			"a row whose key is not one stays with the shard that it came from",
			table, wanted, key.Name, key.Type.Name)
	}
}
