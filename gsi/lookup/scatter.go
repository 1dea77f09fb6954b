package lookup

import (
	"cmp"
	"context"
	"errors"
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

// gathering builds one page for one key from all relations of an index's tables.
// The page has the order and the cursors that the index would give.
type gathering struct {
	*search
	// definition is the configuration's. It has no forms, since each relation has those of its own columns.
	definition *index.Definition
	owners     owners
	// firstID is the least id that the page may hold, if the index SortsByID.
	firstID string

	mu sync.Mutex
	// probes has one for each table and forms so far, and refusal says why any other could not be made.
	probes  map[[2]string]*probe
	refusal error
	result  Result
	// last is empty until there is more than a page. It is then the last position that the page may hold, and only
	// comes closer.
	last string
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
	first := configured.Tables()[0]
	d := index.New(sink.View{Name: s.Index, Table: first}, index.SpecOf(configured, first), index.Forms{})
	g := &gathering{
		search: s, definition: d, owners: f.owners(ctx, s), probes: map[[2]string]*probe{},
		result: Result{AsOf: s.started},
	}
	if !d.IsOrdered() {
		r, err := s.readFor(ctx, nil, d)
		if err != nil {
			return nil, err
		}
		g.firstID = r.page.From
	}
	err := f.eachSource(d.Tables(), func(shard *watchedShard, table string) error {
		if err := shard.withConnection(ctx, func() error { return g.askShard(ctx, shard, table) }); err != nil {
			g.addLag(Lag{shard.Name, "unanswered", err.Error()})
		}
		return s.checkSize()
	})
	if len(g.probes) == 0 {
		err = cmp.Or(err, g.refusal)
	}
	return &Answer{Results: []Result{g.finish()}, Epoch: g.owners.Epoch}, err
}

func (g *gathering) addLag(lag Lag) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.result.Lagging = addLag(g.result.Lagging, lag)
}

func (g *gathering) finish() Result {
	result := g.result
	slices.SortFunc(result.Lagging, func(a, b Lag) int { return strings.Compare(a.Shard, b.Shard) })
	// A row that is not where the placement says could be a stale copy of one on a shard that has not answered.
	result.Matches = slices.DeleteFunc(result.Matches, func(m Match) bool {
		owner := g.owners.placed(&m)
		return owner != m.Shard && slices.ContainsFunc(result.Lagging, func(lag Lag) bool { return lag.Shard == owner })
	})
	for _, p := range g.probes { // they all have one order
		if g.last != "" {
			result.Next = g.cursorAt(p.definition, g.last)
		}
	}
	return result
}

// askShard reads a table's relations in the order of their ids, and passes over those outside the page.
// If one fails, the others' rows are still added to the answer.
func (g *gathering) askShard(ctx context.Context, shard *watchedShard, table string) (failed error) {
	tenants, err := shard.tenants(ctx, table)
	if err != nil {
		return err
	}
	shapes, err := shard.shapesOf(ctx, table, tenants)
	if err == nil && slices.ContainsFunc(shapes, g.sortsByEnum) {
		shapes, err = shard.describe(ctx, table, tenants) // a new label does not make a cached shape out of date
	}
	if err != nil {
		return err
	}
	slices.SortFunc(shapes, func(a, b *rowShape) int { return strings.Compare(a.idPrefix, b.idPrefix) })
	ask := func(shape *rowShape) error { return g.askRelation(ctx, shard, shape) }
	inPage := func(shape *rowShape) bool { return g.mayHold(shape.idPrefix) || g.mayHold(index.HashedPrefix) }
	for group := range slices.Chunk(shapes, siftedAtOnce) {
		if !slices.ContainsFunc(group, inPage) {
			continue
		}
		for _, shape := range g.sift(ctx, shard, group) {
			if inPage(shape) {
				failed = cmp.Or(failed, g.noteRefusal(shard.query(ctx, shape, ask)))
			}
			if failed != nil && ctx.Err() != nil {
				return failed
			}
		}
	}
	return failed
}

func (g *gathering) sortsByEnum(shape *rowShape) bool {
	return slices.ContainsFunc(g.definition.For(shape.Name).OrderBy, func(name string) bool {
		return shape.Find(name) != nil && len(shape.Find(name).Labels) > 0
	})
}

// noteRefusal keeps a BadQuery for the end, and gives any other error back. A key that is no value of one shard's type
// matches no row there, and may be a value on another.
func (g *gathering) noteRefusal(err error) error {
	if !errors.As(err, new(BadQuery)) {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.refusal = err
	return nil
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
	var shared *probe
	for _, shape := range group {
		_, err := shape.try(func(*rowShape) error {
			q, err := g.queryOf(ctx, shard, shape)
			if err != nil || shared != nil && q.probe != shared {
				return errors.New("the tenants differ")
			}
			shapes, conditions, shared = append(shapes, shape.Shape), append(conditions, q.keySQL(1)), q.probe
			return nil
		})
		if err != nil {
			return group
		}
	}
	places, err := shard.Sift(ctx, shapes, conditions, keyArgs(group[0], shared.values))
	if err != nil {
		return group
	}
	return lists.Map(places, func(i int) *rowShape { return group[i] })
}

// mayHold tells whether an id that starts with a prefix could be on the page.
func (g *gathering) mayHold(prefix string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return !g.definition.SortsByID() || g.firstID < prefix+"\xff" && (g.last == "" || prefix <= g.last)
}

// askRelation adds a relation's page. SQL's normalisers are not exactly the index's,
// so the shard only picks candidates, and the projection decides which have the key.
func (g *gathering) askRelation(ctx context.Context, shard *watchedShard, shape *rowShape) error {
	q, err := g.queryOf(ctx, shard, shape)
	if err != nil {
		return err
	}
	var matches []Match
	count, last := 0, ""
	err = g.readPage(ctx, shard, q, func(tuple schema.Tuple) {
		match, row, found := q.matchOf(shard.Name, tuple)
		if position := q.Index.PositionOf(&match); count == 0 || g.compare(position, last) > 0 {
			last = position
		}
		count++
		if !found || !g.mayHold(match.ID) {
			return
		}
		match.Entry = index.Entry(g.keep(q.AppendEntry(nil, row)))
		if g.Rows {
			match.Row = g.keep(index.AppendRow(nil, shape.table, row))
		}
		matches = append(matches, match)
	})
	// A value that does not fit a type of the user's, such as an enum, matches no row.
	if err != nil && (!pg.IsDataException(err) || q.readsJSON()) {
		return err
	}
	if matches, err = g.withoutCopies(ctx, shape, matches); err != nil {
		return err
	}
	if count <= g.Limit {
		last = ""
	}
	g.add(matches, last)
	return nil
}

// withoutCopies leaves out the rows that a move has copied to a relation, or left behind there.
func (g *gathering) withoutCopies(ctx context.Context, shape *rowShape, matches []Match) (_ []Match, err error) {
	originals, copied := matches[:0], map[string]bool{}
	for _, match := range matches {
		if _, judged := copied[match.ShardKey]; !judged && match.HasShardKey() {
			if copied[match.ShardKey], err = g.owners.isCopy(ctx, &match, shape); err != nil {
				return nil, err
			}
		}
		if !match.HasShardKey() || !copied[match.ShardKey] {
			originals = append(originals, match)
		}
	}
	return originals, nil
}
