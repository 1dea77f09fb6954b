package lookup

import (
	"cmp"
	"context"
	"time"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
)

// doubtPoll is how often a request looks whether a backfill has brought its matches up to date.
const doubtPoll = 50 * time.Millisecond

// fillAfterTokens is fillResults for a store that has passed the request's tokens. A match can still be from before a
// token's write, if that was a migration which left a narrow gap. The request then waits for the gap's backfill.
func (w *watchedStore) fillAfterTokens(
	ctx context.Context, s *search, d *index.Definition, results []*Result, since time.Time,
) error {
	for {
		err := w.fillResults(ctx, s, d, results, since)
		shard := s.tokens.loading(results)
		if err != nil || shard == "" {
			return w.Blame(err)
		}
		for _, result := range results {
			result.page.Reset()
		}
		since = time.Now()
		if retry.Sleep(ctx, doubtPoll) != nil {
			return NotReached{schema.Token{Shard: shard, LSN: s.tokens[shard]}, "it is loading"}
		}
	}
}

// loading names one of the tokens' shards that any result is waiting for, or is empty.
func (t Tokens) loading(results []*Result) string {
	for _, result := range results {
		for _, lag := range result.Lagging {
			if _, awaited := t[lag.Shard]; awaited && lag.Reason == "loading" {
				return lag.Shard
			}
		}
	}
	return ""
}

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
	if len(results) == 1 {
		results[0].page, err = ix.ReadPage(ctx, results[0].page)
	} else {
		err = ix.ReadPages(ctx, lists.Map(results, func(result *Result) *store.Page { return &result.page }))
	}
	if ix.marked && !results[0].page.Intact {
		lagging = Loading(w.config, d.Tables(), "") // the entries were lost after the state was read
	}
	for _, result := range results {
		result.Matches, result.AsOf = result.page.Matches, ix.asOf
		result.Lagging = ix.addDoubts(lagging, result.Matches)
		if result.page.More {
			result.Next = s.cursorAt(d, d.PositionOf(&result.Matches[s.Limit-1]))
		}
	}
	return cmp.Or(err, s.checkSize())
}
