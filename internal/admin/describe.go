package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// description is some tables as the shards have them now.
type description struct {
	// shapes lists the distinct shapes of each table's relations that can be captured.
	shapes map[string][]*schema.Table
	// problems gives, for a table with one that cannot, the reason.
	problems map[string]error
	// unanswered is the error of the shards that are not covered.
	unanswered error
}

func (p *Pipeline) describe(ctx context.Context, tables []string) description {
	type answer struct {
		shard     *source.Shard
		catalogue source.Catalogue
		err       error
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	d := description{shapes: map[string][]*schema.Table{}, problems: map[string]error{}}
	for _, a := range each(p.shardList(), func(shard *source.Shard) answer {
		catalogue, err := shard.Describe(ctx, p.Config, source.Pick{Tables: tables})
		return answer{shard, catalogue, err}
	}) {
		d.unanswered = errors.Join(d.unanswered, blame.On("shard "+a.shard.Name, a.err))
		for table, relations := range a.catalogue {
			for _, relation := range relations {
				if a.shard.Captures(p.Config, table) {
					d.add(a.shard.Name, relation)
				}
			}
		}
	}
	return d
}

func (d *description) add(shard string, relation *source.Shape) {
	shape, err := relation.Table()
	if relation.Problem != "" {
		err = errors.New(relation.Problem)
	}
	if err != nil {
		err = fmt.Errorf("table %s on shard %s: %w", relation.Label(), shard, err)
		d.problems[relation.Name] = cmp.Or(d.problems[relation.Name], err)
		return
	}
	if !hasShape(d.shapes[relation.Name], shape) {
		d.shapes[relation.Name] = append(d.shapes[relation.Name], shape)
	}
}

func hasShape(shapes []*schema.Table, shape *schema.Table) bool {
	return slices.ContainsFunc(shapes, func(known *schema.Table) bool { return known.Version() == shape.Version() })
}

// key describes the key that a table has on every shard. It is empty while they differ, or are not all known.
func (d *description) key(table string) (key string) {
	if d.unanswered != nil || d.problems[table] != nil {
		return ""
	}
	for i, shape := range d.shapes[table] {
		own := fmt.Sprintf("%s %q %q %t", shape.Kind, shape.ShardKey, shape.PrimaryKey, shape.KeyOnly)
		for _, place := range shape.Identity() {
			own += " " + shape.Columns[place].Type.Name
		}
		if i > 0 && own != key {
			return ""
		}
		key = own
	}
	if slices.ContainsFunc(d.shapes[table], func(shape *schema.Table) bool { return shape.NullableKey }) {
		key += " nullable"
	}
	return key
}
