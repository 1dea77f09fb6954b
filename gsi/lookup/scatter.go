package lookup

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// gathering builds one page for one key from all of a table's relations.
// The page has the order and the cursors that the index would give.
type gathering struct {
	*search
	definition *index.Definition
	owners     owners
	// key is in its stored form, and values are its parts, normalised.
	key    []byte
	values []string

	mu     sync.Mutex
	result Result
	// lastID is empty until there is more than a page. It is then the last id that the page may hold, and only falls.
	lastID string
}

// scatter asks every shard instead of the index. It works from the configuration, so it needs no store.
func (f *Finder) scatter(ctx context.Context, s *search) (*Answer, error) {
	configured, known := f.config.GSI.Indexes[s.Index]
	switch {
	case !f.config.API.Scatter:
		return nil, BadQuery("scatter-gather is off: set api.scatter to allow it")
	case !known:
		return nil, ErrNoIndex
	case len(s.Keys) > 1:
		return nil, BadQuery("scatter-gather takes one key")
	}
	d := index.New(sink.View{Name: s.Index, Table: configured.Table}, index.SpecOf(configured))
	key, err := d.StoredKey(s.Keys[0])
	if err != nil {
		return nil, BadQuery(err.Error())
	}
	g := &gathering{search: s, definition: d, owners: f.owners(ctx, s), key: key, result: Result{AsOf: s.started}}
	for _, value := range s.Keys[0] {
		g.values = append(g.values, string(d.Normalized([]byte(value))))
	}
	err = f.eachSource(configured.Table, func(shard *watchedShard) error {
		if err := shard.withConnection(ctx, func() error { return g.askShard(ctx, shard) }); err != nil {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.result.Lagging = append(g.result.Lagging, Lag{shard.Name, "unanswered", err.Error()})
		}
		return s.checkSize()
	})
	slices.SortFunc(g.result.Lagging, func(a, b Lag) int { return strings.Compare(a.Shard, b.Shard) })
	// A row that is not where the placement says could be a stale copy of one on a shard that has not answered.
	g.result.Matches = slices.DeleteFunc(g.result.Matches, func(m Match) bool {
		owner := g.owners.placed(&m)
		return owner != m.Shard && slices.ContainsFunc(g.result.Lagging, func(lag Lag) bool {
			return lag.Shard == owner
		})
	})
	if g.lastID != "" {
		g.result.Next = encodeCursor(g.lastID)
	}
	return &Answer{Results: []Result{g.result}, Epoch: g.owners.Epoch}, err
}

// askShard reads the relations in the order of their ids, and passes over those outside the page.
// If one fails, the others' rows are still added to the answer.
func (g *gathering) askShard(ctx context.Context, shard *watchedShard) (failed error) {
	tenants, err := shard.tenants(ctx, g.definition.View.Table)
	if err != nil {
		return err
	}
	shapes, err := shard.shapesOf(ctx, g.definition.View.Table, tenants)
	if err != nil {
		return err
	}
	slices.SortFunc(shapes, func(a, b *rowShape) int { return strings.Compare(a.idPrefix, b.idPrefix) })
	ask := func(shape *rowShape, p *index.Projection) error { return g.askRelation(ctx, shard, shape, p) }
	inPage := func(shape *rowShape) bool { return g.mayHold(shape.idPrefix) || g.mayHold(index.HashedPrefix) }
	for group := range slices.Chunk(shapes, siftedAtOnce) {
		if !slices.ContainsFunc(group, inPage) {
			continue
		}
		for _, shape := range g.sift(ctx, shard, group) {
			if inPage(shape) {
				failed = cmp.Or(failed, shard.query(ctx, g.definition, shape, ask))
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
// After any error it keeps them all, since reading them one by one then tells which has what problem.
func (g *gathering) sift(ctx context.Context, shard *watchedShard, group []*rowShape) []*rowShape {
	if len(group) == 1 {
		return group
	}
	var shapes []*source.Shape
	var conditions []string
	for _, shape := range group {
		_, err := shape.try(g.definition, func(_ *rowShape, p *index.Projection) error {
			shapes, conditions = append(shapes, shape.Shape), append(conditions, keySQL(shape, p, 1))
			return nil
		})
		if err != nil {
			return group
		}
	}
	places, err := shard.Sift(ctx, shapes, conditions, keyArgs(group[0], g.values))
	if err != nil {
		return group
	}
	return lists.Map(places, func(i int) *rowShape { return group[i] })
}

// mayHold tells whether an id that starts with a prefix could be on the page.
func (g *gathering) mayHold(prefix string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.firstID < prefix+"\xff" && (g.lastID == "" || prefix <= g.lastID)
}

// askRelation adds a relation's page. SQL's normalisers are not exactly the index's,
// so the shard only picks candidates, and the projection decides which have the key.
func (g *gathering) askRelation(
	ctx context.Context, shard *watchedShard, shape *rowShape, p *index.Projection,
) error {
	var matches []Match
	count, last := 0, ""
	err := g.readPage(ctx, shard, shape, p, func(tuple schema.Tuple) {
		row, id := shape.table.Row(tuple), shape.idOf(tuple)
		count, last = count+1, max(last, id)
		if !p.HasKey(row, g.key) || !g.mayHold(id) {
			return
		}
		match := Match{Shard: shard.Name, ShardKey: string(shape.table.PlacementKey(row)), ID: id}
		match.Entry = index.Entry(g.keep(p.AppendEntry(nil, row)))
		if g.Rows {
			match.Row = g.keep(index.AppendRow(nil, shape.table, row))
		}
		matches = append(matches, match)
	})
	if err != nil && !pg.IsDataException(err) { // a value that does not fit the column's type matches no row
		return err
	}
	// Rows that a move has copied here, or left behind here, would be duplicates.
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
	// Of two shards' rows with one identity, as while another tool moves them, the one that is where
	// the placement says counts.
	rank := func(m Match) string {
		if g.owners.placed(&m) == m.Shard {
			return ""
		}
		return m.Shard
	}
	slices.SortFunc(page, func(a, b Match) int {
		if a.ID != b.ID {
			return strings.Compare(a.ID, b.ID)
		}
		return cmp.Or(strings.Compare(rank(a), rank(b)), strings.Compare(a.Shard, b.Shard))
	})
	page = slices.CompactFunc(page, func(a, b Match) bool { return a.ID == b.ID && (rank(a) != "" || rank(b) != "") })
	g.endAt(readTo)
	if len(page) > g.Limit {
		g.endAt(page[g.Limit-1].ID)
	}
	for len(page) > g.Limit || len(page) > 0 && g.lastID != "" && page[len(page)-1].ID > g.lastID {
		dropped := page[len(page)-1]
		g.size.Add(-int64(len(dropped.Entry) + len(dropped.Row)))
		page = page[:len(page)-1]
	}
	g.result.Matches = page
}

// endAt lowers lastID. The empty id sets no bound.
func (g *gathering) endAt(id string) {
	if g.lastID == "" || id != "" && id < g.lastID {
		g.lastID = id
	}
}
