package gsi

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// gathering is one page for one key from all of a table's relations, in the order and with the cursors of the index.
type gathering struct {
	*search
	index  *definition
	owners owners
	// parts are the key's normalised values.
	parts []any

	mu     sync.Mutex
	result Result
	// horizon is empty until there is more than a page. It is then the last id that the page may hold, and only falls.
	horizon string
}

// scatter asks every shard instead of the index. It works from the configuration, so it needs no store.
func (f *Finder) scatter(ctx context.Context, s *search) (*Answer, error) {
	index, known := f.config.GSI.Indexes[s.Index]
	switch {
	case !f.config.API.Scatter:
		return nil, bad("scatter-gather is off: set api.scatter to allow it")
	case !known:
		return nil, ErrNoIndex
	case len(s.Keys) > 1:
		return nil, bad("scatter-gather takes one key")
	}
	d := newDefinition(sink.View{Name: s.Index, Table: index.Table}, specOf(index))
	key, err := d.storedKey(s.Keys[0])
	if err != nil {
		return nil, err
	}
	g := &gathering{search: s, index: d, owners: f.owners(ctx, s), result: Result{key: key, AsOf: s.started}}
	for _, value := range s.Keys[0] {
		g.parts = append(g.parts, string(d.normalize([]byte(value))))
	}
	err = f.eachSource(index.Table, func(shard *watchedShard) error {
		if err := shard.inTurn(ctx, func() error { return g.askShard(ctx, shard) }); err != nil {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.result.Lagging = append(g.result.Lagging, Lag{shard.Name, "unanswered", err.Error()})
		}
		return s.gather(0)
	})
	slices.SortFunc(g.result.Lagging, func(a, b Lag) int { return strings.Compare(a.Shard, b.Shard) })
	// A row that is out of its place could be a stale copy of one on a shard that has not answered.
	g.result.Matches = slices.DeleteFunc(g.result.Matches, func(m Match) bool {
		owner := g.owners.placed(&m)
		return owner != m.Shard && slices.ContainsFunc(g.result.Lagging, func(lag Lag) bool { return lag.Shard == owner })
	})
	if g.horizon != "" {
		g.result.Next = encodeCursor(g.horizon)
	}
	return &Answer{Results: []Result{g.result}, Epoch: g.owners.Epoch}, err
}

// askShard reads the relations in the order of their ids, and passes over those outside the page.
// One that fails does not keep the others' rows from the answer.
func (g *gathering) askShard(ctx context.Context, shard *watchedShard) (failed error) {
	tenants, err := shard.tenants(ctx, g.index.view.Table)
	if err != nil {
		return err
	}
	shapes, err := shard.shapesOf(ctx, g.index.view.Table, tenants)
	if err != nil {
		return err
	}
	slices.SortFunc(shapes, func(a, b *rowShape) int { return strings.Compare(a.idPrefix, b.idPrefix) })
	ask := func(shape *rowShape, p *projection) error { return g.ask(ctx, shard, shape, p) }
	inPage := func(shape *rowShape) bool { return g.mayHold(shape.idPrefix) || g.mayHold(hashedPrefix) }
	for group := range slices.Chunk(shapes, siftedAtOnce) {
		if !slices.ContainsFunc(group, inPage) {
			continue
		}
		for _, shape := range g.sift(ctx, shard, group) {
			if inPage(shape) {
				failed = cmp.Or(failed, shard.read(ctx, g.index, shape, ask))
			}
			if failed != nil && ctx.Err() != nil {
				return failed
			}
		}
	}
	return failed
}

// siftedAtOnce bounds the relations that one statement locks.
const siftedAtOnce = 32

// sift leaves out, in one statement, the tenants that have no row with the key.
// After any error it keeps them all, since reading each tells what is wrong.
func (g *gathering) sift(ctx context.Context, shard *watchedShard, group []*rowShape) []*rowShape {
	if len(group) == 1 {
		return group
	}
	var shapes []*source.Shape
	var conditions []string
	for _, shape := range group {
		_, err := shape.run(g.index, func(_ *rowShape, p *projection) error {
			shapes, conditions = append(shapes, shape.Shape), append(conditions, keySQL(shape, p, 1))
			return nil
		})
		if err != nil {
			return group
		}
	}
	places, err := shard.Sift(ctx, shapes, conditions, g.parts)
	if err != nil {
		return group
	}
	kept := make([]*rowShape, len(places))
	for n, i := range places {
		kept[n] = group[i]
	}
	return kept
}

// mayHold tells whether an id that starts with a prefix could be on the page.
func (g *gathering) mayHold(prefix string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.firstID < prefix+"\xff" && (g.horizon == "" || prefix <= g.horizon)
}

// ask adds a relation's page. The shard picks candidates, and the index's own normaliser has the last word.
func (g *gathering) ask(ctx context.Context, shard *watchedShard, shape *rowShape, p *projection) error {
	args := append([]any{[]byte(g.firstID), g.Limit + 1}, g.parts...)
	var matches []Match
	count, last := 0, ""
	err := shard.QueryRows(ctx, shape.Shape, scatterSQL(shard.Name, shape, p), args, func(tuple schema.Tuple) {
		row, id := shape.table.Row(tuple), string(shorten(shape.table.AppendTupleIdentity(nil, tuple), 0))
		count, last = count+1, max(last, id)
		key, has := p.appendRowKey(nil, row)
		if !has || !bytes.Equal(key, g.result.key) || !g.mayHold(id) {
			return
		}
		match := Match{Shard: shard.Name, ShardKey: string(shape.table.PlacementKey(row)), id: id}
		match.entry = string(g.keep(p.appendEntry(nil, row)))
		if g.Rows {
			match.row = g.keep(appendRow(nil, shape.table, row))
		}
		matches = append(matches, match)
	})
	if err != nil && !pg.IsDataException(err) { // no row has a value that its column could not hold
		return err
	}
	originals, copied := matches[:0], map[string]bool{}
	for _, match := range matches {
		if _, judged := copied[match.ShardKey]; !judged && match.HasShardKey() {
			if copied[match.ShardKey], err = g.owners.isCopy(ctx, &match, shape); err != nil {
				return err
			}
		}
		if !match.HasShardKey() || !copied[match.ShardKey] {
			originals = append(originals, match)
		}
	}
	if count <= g.Limit {
		last = ""
	}
	g.add(originals, last)
	return nil
}

// add merges a relation's matches into the page. If the relation has more, readTo is the last id that was read.
func (g *gathering) add(matches []Match, readTo string) {
	if len(matches) == 0 && readTo == "" {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	page := slices.Concat(g.result.Matches, matches)
	// Of two shards' rows with one identity, as while another tool moves them, the one in its place counts.
	rank := func(m Match) string {
		if g.owners.placed(&m) == m.Shard {
			return ""
		}
		return m.Shard
	}
	slices.SortFunc(page, func(a, b Match) int {
		if a.id != b.id {
			return strings.Compare(a.id, b.id)
		}
		return cmp.Or(strings.Compare(rank(a), rank(b)), strings.Compare(a.Shard, b.Shard))
	})
	page = slices.CompactFunc(page, func(a, b Match) bool { return a.id == b.id && (rank(a) != "" || rank(b) != "") })
	if readTo != "" {
		g.endAt(readTo)
	}
	if len(page) > g.Limit {
		g.endAt(page[g.Limit-1].id)
	}
	for len(page) > g.Limit || len(page) > 0 && g.horizon != "" && page[len(page)-1].id > g.horizon {
		dropped := page[len(page)-1]
		g.size.Add(-int64(len(dropped.entry) + len(dropped.row)))
		page = page[:len(page)-1]
	}
	g.result.Matches = page
}

func (g *gathering) endAt(id string) {
	if g.horizon == "" || id < g.horizon {
		g.horizon = id
	}
}
