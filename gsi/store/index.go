package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink"
)

// ErrSuperseded means that a rebuild has replaced the generation that a request began with.
var ErrSuperseded = errors.New("the index is being replaced")

// Index is one store's part of one generation of an index.
type Index struct {
	*index.Definition
	tables
	store *Store

	selectPages string
	pages       traffic.Merger[Page]
	attempts    traffic.Merger[Attempt]
}

// tables are the quoted names of an Index's tables. Only a unique index has the last two.
type tables struct{ entries, claims, duplicates string }

func (s *Store) tablesOf(view sink.View) tables {
	return tables{
		entries:    pg.Ident(s.schema.Name, "entries_"+view.Nonce),
		claims:     pg.Ident(s.schema.Name, "claims_"+view.Nonce),
		duplicates: pg.Ident(s.schema.Name, "duplicates_"+view.Nonce),
	}
}

// indexOf gives the same Index to all callers, so that their requests can be merged.
func (s *Store) indexOf(view sink.View) (*Index, error) {
	if known, ok := s.indexes.Load(view.Nonce); ok {
		return known.(*Index), nil
	}
	d, err := index.Parse(view)
	if err != nil {
		return nil, err
	}
	ix := &Index{Definition: d, tables: s.tablesOf(view), store: s}
	ix.selectPages = selectPagesSQL(ix.entries)
	ix.pages.Serve, ix.attempts.Serve = ix.ReadPages, ix.tryClaims
	s.indexes.Store(view.Nonce, ix)
	return ix, nil
}

// Generation is an Index, with the facts about it that change, as they were when the store was read.
type Generation struct {
	*Index
	// Recorded has the view's current flags.
	Recorded    sink.View
	claimsState string
}

// Generations lists all that the store has, of all indexes.
func (s *Store) Generations(ctx context.Context) ([]Generation, error) {
	recorded, err := pg.All[struct {
		View   sink.View
		Claims string
	}](ctx, s.schema.On(s.db), `SELECT view, claims FROM {schema}.indexes ORDER BY nonce`)
	if err != nil {
		return nil, pg.NotSetUp(err)
	}
	var generations []Generation
	for _, r := range recorded {
		ix, err := s.indexOf(r.View)
		if err != nil {
			return nil, err
		}
		if ix.Store != s.ShortName {
			return nil, fmt.Errorf(
				"the URL of store %s leads to the database of store %s: correct it", s.ShortName, ix.Store)
		}
		generations = append(generations, Generation{ix, r.View, r.Claims})
	}
	return generations, nil
}

// served gives the newest generation of an index that is marked as serving, or nil.
// During a rebuild's swap two may be marked.
func served(generations []Generation, name string) (newest *index.Definition) {
	for _, g := range generations {
		if g.View.Name == name && g.Recorded.Serving && g.NewerThan(newest) {
			newest = g.Definition
		}
	}
	return newest
}
