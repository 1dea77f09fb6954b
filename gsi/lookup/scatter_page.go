package lookup

import (
	"bytes"
	"cmp"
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

// compare orders two positions in the query's direction.
func (q *Query) compare(a, b string) int {
	if q.Order == Descending {
		return strings.Compare(b, a)
	}
	return strings.Compare(a, b)
}

// readPage visits a relation's candidates for the page, and one more if it has more.
//
// The shard chooses them if it can work out their positions. It cannot if the index has an order, a filter or several
// tables, or if an id has a substitute for a character. It then sends every row that has the key.
func (g *gathering) readPage(
	ctx context.Context, shard *watchedShard, q relationQuery, visit func(schema.Tuple),
) error {
	shape, key := q.shape, keyArgs(q.shape, q.values)
	if q.Index.SortsByID() && len(q.Index.Where) == 0 {
		args := append([]any{[]byte(g.firstID), g.Limit + 1}, key...)
		err := shard.QueryRows(ctx, shape.Shape, q.pageSQL(shard.Name), args, visit)
		// That error comes before the rows are sorted, so none has been visited.
		if shape.Encoding().IsUTF8() || !pg.Is(err, pg.UntranslatableCharacter) {
			return err
		}
	}
	type candidate struct {
		position string
		row      schema.Tuple
	}
	var page []candidate
	err := shard.QueryRows(ctx, shape.Shape, shape.SelectSQL()+" WHERE "+q.keySQL(1), key, func(row schema.Tuple) {
		match, _, found := q.matchOf(shard.Name, row)
		position := q.Index.PositionOf(&match)
		i, _ := slices.BinarySearchFunc(page, position, func(c candidate, at string) int {
			return g.compare(c.position, at)
		})
		if found && i <= g.Limit {
			page = slices.Insert(page[:min(len(page), g.Limit)], i, candidate{position, lists.Map(row, bytes.Clone)})
		}
	})
	for i := 0; err == nil && i < len(page); i++ {
		visit(page[i].row)
	}
	return err
}

// add merges a relation's matches into the page. If the relation has more, readTo is the last position that was read.
func (g *gathering) add(matches []Match, readTo string) {
	if len(matches) == 0 && readTo == "" {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	page, position := slices.Concat(g.result.Matches, matches), g.definition.PositionOf
	// Of two shards' rows with one identity, as while another tool moves them, the one that is where
	// the placement says counts.
	rank := func(m Match) string {
		if g.owners.placed(&m) == m.Shard {
			return ""
		}
		return m.Shard
	}
	slices.SortFunc(page, func(a, b Match) int {
		if c := g.compare(position(&a), position(&b)); c != 0 {
			return c
		}
		return cmp.Or(strings.Compare(rank(a), rank(b)), strings.Compare(a.Shard, b.Shard))
	})
	page = slices.CompactFunc(page, func(a, b Match) bool {
		return a.ID == b.ID && a.Table == b.Table && (rank(a) != "" || rank(b) != "")
	})
	g.endAt(readTo)
	if len(page) > g.Limit {
		g.endAt(position(&page[g.Limit-1]))
	}
	for len(page) > g.Limit || len(page) > 0 && g.last != "" && g.compare(position(&page[len(page)-1]), g.last) > 0 {
		dropped := page[len(page)-1]
		g.Memory.Add(-len(dropped.Entry) - len(dropped.Row))
		page = page[:len(page)-1]
	}
	g.result.Matches = page
}

// endAt brings last closer. The empty position sets no bound.
func (g *gathering) endAt(position string) {
	if g.last == "" || position != "" && g.compare(position, g.last) < 0 {
		g.last = position
	}
}
