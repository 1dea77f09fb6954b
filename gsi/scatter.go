package gsi

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// gathering is the shards' pages for one key, in the order and with the cursors of the index.
type gathering struct {
	*search
	owners owners
	// parts are the key's normalised values.
	parts []string

	mu     sync.Mutex
	result Result
	// horizon, if a page was full, is the id up to which every shard has been heard.
	horizon   string
	truncated bool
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
	g := &gathering{search: s, owners: f.owners(ctx, s, d), result: Result{key: key, AsOf: s.started}}
	for _, value := range s.Keys[0] {
		g.parts = append(g.parts, string(d.normalize([]byte(value))))
	}
	err = f.eachSource(index.Table, func(shard *watchedShard) error {
		if err := shard.read(ctx, d, func(shape *rowShape, p *projection) error { return g.ask(ctx, shard, shape, p) }); err != nil {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.result.Lagging = append(g.result.Lagging, Lag{shard.Name, "unanswered", err.Error()})
		}
		return s.gather(0)
	})
	return &Answer{Results: []Result{g.merge()}, Epoch: g.owners.Epoch}, err
}

// ask adds a shard's page. The shard picks candidates, and the index's own normaliser has the last word.
func (g *gathering) ask(ctx context.Context, shard *watchedShard, shape *rowShape, p *projection) error {
	query, args := scatterSQL(shard.config.Tables[p.view.Table], shape, p), []any{[]byte(g.firstID), g.Limit + 1}
	for _, part := range g.parts {
		args = append(args, part)
	}
	var matches []Match
	count, last := 0, ""
	err := shard.QueryRows(ctx, shape.Shape, query, args, func(tuple schema.Tuple) {
		row := shape.table.Row(tuple)
		match := Match{Shard: shard.Name, ShardKey: string(shape.table.RecordKey(tuple)), id: string(shorten(shape.table.AppendTupleIdentity(nil, tuple), 0))}
		count, last = count+1, max(last, match.id)
		if key, has := p.appendRowKey(nil, row); !has || !bytes.Equal(key, g.result.key) || g.owners.of(match.ShardKey, shard.Name) != shard.Name {
			return
		}
		if match.entry = string(g.keep(p.appendEntry(nil, row))); g.Rows {
			match.row = g.keep(appendRow(nil, shape.table, row))
		}
		matches = append(matches, match)
	})
	if err != nil && !pg.IsDataException(err) { // no row has a value that its column could not hold
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.result.Matches = append(g.result.Matches, matches...)
	if count > g.Limit && (!g.truncated || last < g.horizon) {
		g.horizon, g.truncated = last, true
	}
	return nil
}

func (g *gathering) merge() Result {
	r := g.result
	slices.SortFunc(r.Lagging, func(a, b Lag) int { return strings.Compare(a.Shard, b.Shard) })
	slices.SortFunc(r.Matches, func(a, b Match) int { return cmp.Or(strings.Compare(a.id, b.id), strings.Compare(a.Shard, b.Shard)) })
	if g.truncated {
		r.Matches, r.Next = slices.DeleteFunc(r.Matches, func(m Match) bool { return m.id > g.horizon }), encodeCursor(g.horizon)
	}
	if len(r.Matches) > g.Limit {
		r.Matches, r.Next = r.Matches[:g.Limit], encodeCursor(r.Matches[g.Limit-1].id)
	}
	return r
}
