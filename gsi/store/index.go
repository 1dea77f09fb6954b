package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink"
)

// ErrSuperseded means that a rebuild has replaced the generation that a request began with.
var ErrSuperseded = errors.New("the index is being replaced")

// part is one view: what a store holds of one table, in one generation of an index.
type part struct {
	*index.Definition
	tables
	store *Store
}

// tables are the quoted names of a part's tables. Only one that HasClaims has the last two.
type tables struct{ entries, claims, duplicates string }

func (s *Store) tablesOf(view sink.View) tables {
	return tables{
		entries:    pg.Ident(s.schema.Name, "entries_"+view.Nonce),
		claims:     pg.Ident(s.schema.Name, "claims_"+view.Nonce),
		duplicates: pg.Ident(s.schema.Name, "duplicates_"+view.Nonce),
	}
}

// partOf caches the result. A view of the first release can gain its Form, and keeps it from then on.
func (s *Store) partOf(view sink.View) (*part, error) {
	if known, ok := s.parts.Load(view.Nonce); ok && (view.Form == "" || known.(*part).View.Form != "") {
		return known.(*part), nil
	}
	d, err := index.Parse(view)
	if err != nil {
		return nil, err
	}
	p := &part{Definition: d, tables: s.tablesOf(view), store: s}
	s.parts.Store(view.Nonce, p)
	s.projections.Clear()
	return p, nil
}

// Index is all that one store holds of one generation of an index. Its definition is that of its first table.
type Index struct {
	*part
	// parts has one for each table, in their order, unless the record of one has been lost.
	parts []*part

	selectPages string
	pages       traffic.Merger[Page]
	attempts    traffic.Merger[Attempt]
}

// indexOf gives the same Index to all callers, so that their requests can be merged.
func (s *Store) indexOf(parts ...*part) *Index {
	if known, ok := s.indexes.Load(parts[0].View.Nonce); ok && slices.Equal(known.(*Index).parts, parts) {
		return known.(*Index)
	}
	ix := &Index{part: parts[0], parts: parts}
	ix.selectPages = ix.selectPagesSQL()
	ix.pages.Serve, ix.attempts.Serve = ix.ReadPages, ix.tryClaims
	s.indexes.Store(parts[0].View.Nonce, ix)
	return ix
}

// ViewOf gives the view of one of the index's tables, unless its record is lost.
func (ix *Index) ViewOf(table string) (_ sink.View, recorded bool) {
	i := slices.IndexFunc(ix.parts, func(p *part) bool { return p.View.Table == table })
	return ix.parts[max(0, i)].View, i >= 0
}

// allEntriesSQL gives the entries of all tables, for a FROM clause. Each id has its table's OwnerPrefix.
func (ix *Index) allEntriesSQL() string {
	return "(" + lists.Join(ix.parts, " UNION ALL ", func(p *part) string {
		id := "id"
		if len(p.From) > 0 {
			id = pg.Literal(p.OwnerPrefix(p.View.Table)) + " || id AS id"
		}
		return "SELECT key, " + id + ", source, entry FROM " + p.entries
	}) + ")"
}

// allIntactSQL is a condition that every table's entries have their marker.
func (ix *Index) allIntactSQL() string {
	return fmt.Sprint(len(ix.parts) >= len(ix.From), " AND ", lists.Join(ix.parts, " AND ", (*part).entriesIntactSQL))
}

// recordedPart is a part, with the facts about it that change, as they were when the store was read.
type recordedPart struct {
	*part
	// recorded has the view's current flags.
	recorded    sink.View
	claimsState string
}

// recordedParts lists all that the store has, of all indexes.
func (s *Store) recordedParts(ctx context.Context) (parts []recordedPart, _ error) {
	recorded, err := pg.All[struct {
		View   sink.View
		Claims string
	}](ctx, s.schema.On(s.db), `SELECT view, claims FROM {schema}.indexes ORDER BY nonce`)
	if err != nil {
		return nil, pg.NotSetUp(err)
	}
	for _, r := range recorded {
		p, err := s.partOf(r.View)
		if err != nil {
			return nil, err
		}
		if p.Store != s.ShortName {
			return nil, fmt.Errorf(
				"the URL of store %s leads to the database of store %s: correct it", s.ShortName, p.Store)
		}
		parts = append(parts, recordedPart{p, r.View, r.Claims})
	}
	return parts, nil
}

// Generation is an Index, with the facts about it that change, as they were when the store was read.
type Generation struct {
	*Index
	// Serving is set if any of its views is, since a rebuild marks the first only once all are complete.
	Serving bool
	// Marked is as in sink.View.
	Marked      bool
	claimsState string
}

// Generations lists all that the store has, of all indexes.
func (s *Store) Generations(ctx context.Context) (generations []Generation, _ error) {
	recorded, err := s.recordedParts(ctx)
	byName := lists.Group(recorded, func(r recordedPart) string { return r.View.Name })
	for _, r := range recorded {
		group := lists.Filter(byName[r.View.Name], func(other recordedPart) bool {
			return other.SameGeneration(r.Definition)
		})
		slices.SortStableFunc(group, func(a, b recordedPart) int { return strings.Compare(a.View.Table, b.View.Table) })
		if group[0].part != r.part {
			continue
		}
		generations = append(generations, Generation{
			Index:   s.indexOf(lists.Map(group, func(r recordedPart) *part { return r.part })...),
			Serving: slices.ContainsFunc(group, func(r recordedPart) bool { return r.recorded.Serving }),
			Marked:  r.recorded.Marked, claimsState: r.claimsState,
		})
	}
	return generations, err
}

// claimsOf gives the Index that has the claims and the duplicates of a part's rows. It is nil if there is none.
func (s *Store) claimsOf(ctx context.Context, p *part) (*Index, error) {
	switch {
	case !p.Unique:
		return nil, nil
	case len(p.From) == 0:
		return s.indexOf(p), nil
	}
	generations, err := s.Generations(ctx)
	for _, g := range generations {
		if g.HasClaims() && g.View.Name == p.View.Name && g.SameGeneration(p.Definition) {
			return g.Index, nil
		}
	}
	return nil, err
}

// served gives the newest generation of an index that is marked as serving, or nil.
// During a rebuild's swap two may be marked.
func served(generations []Generation, name string) (newest *index.Definition) {
	for _, g := range generations {
		if g.View.Name == name && g.Serving && g.NewerThan(newest) {
			newest = g.Definition
		}
	}
	return newest
}
