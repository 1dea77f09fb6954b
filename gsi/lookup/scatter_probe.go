package lookup

import (
	"context"
	"errors"
	"slices"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// probe is a scatter's query as the relations of one table read it, if their columns call for the same forms.
type probe struct {
	request
	definition *index.Definition
	// key is in its stored form, and values are its parts as printed, normalised.
	key    []byte
	values []string
}

// relationQuery is a probe of one relation.
type relationQuery struct {
	*probe
	*index.Projection
	shape *rowShape
}

func (g *gathering) queryOf(ctx context.Context, shard *watchedShard, shape *rowShape) (q relationQuery, err error) {
	q.shape = shape
	if q.probe, err = g.probeOf(ctx, shard, shape); err == nil {
		q.Projection, err = q.definition.Project(shape.table)
	}
	return q, err
}

// probeOf has the shard read any unusual spelling.
func (g *gathering) probeOf(ctx context.Context, shard *watchedShard, shape *rowShape) (_ *probe, err error) {
	part := g.definition.For(shape.Name)
	forms, err := part.FormsOf(shape.table)
	if err != nil {
		return nil, sink.CannotFollow(err.Error())
	}
	name := [2]string{shape.Name, forms.Encode()}
	g.mu.Lock()
	p := g.probes[name]
	g.mu.Unlock()
	if p != nil {
		return p, nil
	}
	p = &probe{definition: part.WithForms(forms)}
	if p.request, err = g.readFor(ctx, shard.Shard, p.definition); err != nil {
		return nil, err
	}
	p.key, p.values = p.definition.StoredKey(p.printed[0]), p.definition.Normalized(p.printed[0])

	g.mu.Lock()
	defer g.mu.Unlock()
	for _, other := range g.probes {
		if p.definition.IsOrdered() && other.definition.OrderID() != p.definition.OrderID() {
			return nil, errors.New("the columns of order_by have other types than on another shard")
		}
	}
	if g.probes[name] == nil {
		g.probes[name] = p
	}
	return g.probes[name], nil
}

// matchOf tells whether a candidate belongs on the page. The match has no Entry yet.
func (q relationQuery) matchOf(shard string, tuple schema.Tuple) (match Match, row schema.Row, found bool) {
	row = q.shape.table.Row(tuple)
	match = Match{Shard: shard, ShardKey: string(q.shape.table.PlacementKey(row)), ID: q.shape.idOf(tuple)}
	if len(q.Index.From) > 0 {
		match.Table = q.shape.Name
	}
	match.Sort, found = q.HasKey(row, q.key)
	return match, row, found && q.page.Holds(q.Index.PositionOf(&match))
}

// readsJSON tells whether a value of the key is inside a document.
func (q relationQuery) readsJSON() bool {
	return slices.ContainsFunc(q.Key, func(i int) bool { return q.Table.Columns[i].Type.IsJSON() })
}
