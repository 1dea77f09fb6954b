package lookup

import (
	"cmp"
	"context"
	"time"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/gsi/store"
)

// fillResults reads the store's freshness and then its entries. In the other order, a write that arrived between
// the two would be missing from a result that claims to cover it.
func (w *watchedStore) fillResults(
	ctx context.Context, s *search, d *index.Definition, results []*Result, since time.Time,
) error {
	if err := w.readers.Enter(); err != nil {
		return err
	}
	defer w.readers.Leave()
	ix, lagging, err := w.freshness(ctx, d, since, s.started, s.MaxStaleness)
	if err != nil {
		return err
	}
	for _, result := range results {
		result.Lagging, result.AsOf = lagging, ix.asOf
	}
	if len(results) == 1 {
		page, err := ix.ReadPage(ctx, s.pageFor(results[0]))
		results[0].setPage(&page)
		return cmp.Or(err, s.checkSize())
	}
	pages := make([]*store.Page, len(results))
	for i, result := range results {
		pages[i] = new(s.pageFor(result))
	}
	err = ix.ReadPages(ctx, pages)
	for i, result := range results {
		result.setPage(pages[i])
	}
	return cmp.Or(err, s.checkSize())
}

func (s *search) pageFor(result *Result) store.Page {
	return store.Page{Key: result.key, FirstID: s.firstID, Limit: s.Limit, AnswerBytes: &s.size}
}

func (r *Result) setPage(page *store.Page) {
	r.Matches = page.Matches
	if page.More {
		r.Next = encodeCursor(page.Matches[page.Limit-1].ID)
	}
}
