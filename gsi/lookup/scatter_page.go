package lookup

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// idOf is the id under which the index has a row.
func (s *rowShape) idOf(row schema.Tuple) string {
	return string(index.Shorten(s.table.AppendTupleIdentity(nil, row), 0))
}

// readPage visits a relation's candidates for the page, and one more if it has more.
func (g *gathering) readPage(
	ctx context.Context, shard *watchedShard, shape *rowShape, p *index.Projection, visit func(schema.Tuple),
) error {
	key := keyArgs(shape, g.values)
	args := append([]any{[]byte(g.firstID), g.Limit + 1}, key...)
	err := shard.QueryRows(ctx, shape.Shape, scatterSQL(shard.Name, shape, p), args, visit)
	if shape.Encoding().IsUTF8() || !pg.Is(err, pg.UntranslatableCharacter) {
		return err
	}
	// The shard cannot work out an id that has a substitute, so it sends every candidate and the page is chosen here.
	// The first query has visited nothing, since it fails before it has sorted the rows.
	type candidate struct {
		id  string
		row schema.Tuple
	}
	var page []candidate
	all := shape.SelectSQL() + " WHERE " + keySQL(shape, p, 1)
	err = shard.QueryRows(ctx, shape.Shape, all, key, func(row schema.Tuple) {
		id := shape.idOf(row)
		i, _ := slices.BinarySearchFunc(page, id, func(c candidate, id string) int { return strings.Compare(c.id, id) })
		if id >= g.firstID && i <= g.Limit {
			page = slices.Insert(page[:min(len(page), g.Limit)], i, candidate{id, lists.Map(row, bytes.Clone)})
		}
	})
	for i := 0; err == nil && i < len(page); i++ {
		visit(page[i].row)
	}
	return err
}
