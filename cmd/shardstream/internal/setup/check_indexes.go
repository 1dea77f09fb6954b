package setup

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/shardindex"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/form"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// checkIndexes warns where a global index would judge rows in another way than the shards do. It looks at one relation
// of each table, since the shards' differences are reported by themselves.
func (p *Plan) checkIndexes(ctx context.Context, cfg *config.Config) {
	ctx, cancel := context.WithTimeout(ctx, pipeline.RequestTimeout)
	defer cancel()
	for _, name := range cfg.IndexNames() {
		index := cfg.GSI.Indexes[name]
		for _, part := range index.Parts() {
			if len(p.relations[part.Table]) == 0 {
				continue
			}
			r := p.relations[part.Table][0]
			differences, err := r.differencesFrom(ctx, index, part)
			if err != nil {
				differences = append(differences, "it could not be compared with the shard's own: "+err.Error())
			}
			for _, difference := range differences {
				r.plan.warn("index %s: table %s: %s", name, part.Table, difference)
			}
		}
	}
}

func (r shardRelation) differencesFrom(
	ctx context.Context, index config.Index, part config.IndexPart,
) (differences []string, err error) {
	table, err := r.Table()
	if err != nil {
		return nil, err
	}
	for _, key := range part.Columns {
		if c := r.Find(key.Column); c != nil && c.Type.IsUserDefined() && len(c.Labels) == 0 {
			differences = append(differences, fmt.Sprintf(
				"column %q is of type %s, whose keys match only as Postgres prints them", c.Name, c.Type.Name))
		}
	}
	ranged := lists.Filter(lists.Keys(part.Where), func(column string) bool { return part.Where[column].HasRange() })
	for _, name := range slices.Concat(part.OrderBy, ranged) {
		linguistic, err := r.sortsByLanguage(ctx, r.Find(name))
		if err != nil {
			return differences, err
		}
		if linguistic {
			differences = append(differences, fmt.Sprintf(
				`the index sorts column %q by code point, as COLLATE "C" does, and the shard does not`, name))
		}
	}
	if !index.Unique {
		return differences, nil
	}
	own, err := shardindex.Read(ctx, r.plan.shard, []*source.Shape{r.Shape})
	own = lists.Filter(own, func(i shardindex.Index) bool { return i.IsOn(part, table) })
	unlike := lists.Map(own, func(i shardindex.Index) string { return i.Difference(index, part, table) })
	if len(unlike) > 0 && !slices.Contains(unlike, "") {
		differences = append(differences, "the shard's index "+unlike[0])
	}
	return differences, err
}

// sortsByLanguage tells whether a column holds text, under a collation that does not go by code points.
func (r shardRelation) sortsByLanguage(ctx context.Context, c *source.Column) (bool, error) {
	if c == nil || c.Type.IsUserDefined() {
		return false, nil
	}
	if f, _ := form.Of(schema.Column{Type: c.Type}); !f.IsText() {
		return false, nil
	}
	return pg.Value[bool](ctx, r.plan.shard, fmt.Sprintf(`SELECT coalesce((NULL::%s).%s::text, 'a') < 'B'`,
		r.Qualified(), pg.Ident(c.Name)))
}
