package gsi

import (
	"cmp"
	"context"
	"encoding/binary"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
)

// find reads the store's freshness and then its entries. In the other order, a write that
// arrived between the two would be vouched for and missing.
func (w *watchedStore) find(ctx context.Context, s *search, d *definition, results []*Result, since time.Time) error {
	if err := w.readers.enter(); err != nil {
		return err
	}
	defer w.readers.leave()
	index, lagging, err := w.standing(ctx, d, since, s.started, s.MaxStaleness)
	if err != nil {
		return err
	}
	for _, result := range results {
		result.Lagging, result.AsOf = lagging, index.asOf
	}
	return w.readEntries(ctx, index, s, results)
}

// standing tells what keeps the index from being complete for a request.
func (w *watchedStore) standing(ctx context.Context, d *definition, since, started time.Time, maxStaleness time.Duration) (*indexState, []Lag, error) {
	freshSince := started.Add(-maxStaleness)
	index, err := w.index(ctx, d, since)
	if err == nil && len(index.lagging(freshSince)) > 0 {
		index, err = w.index(ctx, d, started) // it may have caught up since it was last asked
	}
	if err != nil {
		return nil, nil, err
	}
	return index, index.lagging(freshSince), nil
}

// selectEntries reads a page for each of several keys.
func selectEntries(table string) string {
	return `SELECT e.*, k.n FROM ROWS FROM (unnest($1::text[]), unnest($2::text[]), unnest($3::int[])) WITH ORDINALITY k(key, first, most, n), LATERAL (
		SELECT id, long_id, source, shard_key, entry FROM ` + table + ` WHERE key = k.key AND id >= k.first ORDER BY id LIMIT k.most) e`
}

// page is the reading of one key's entries for one search.
type page struct {
	search  *search
	key     []byte
	matches []Match
	next    string
	// err is set if the search's answer has grown too large.
	err error
}

func (w *watchedStore) readEntries(ctx context.Context, index *indexState, s *search, results []*Result) error {
	if len(results) == 1 {
		p, err := index.pages.do(ctx, page{search: s, key: results[0].key}, func(ctx context.Context, pages []*page) error { return w.readPages(ctx, index, pages) })
		results[0].Matches, results[0].Next = p.matches, p.next
		return cmp.Or(err, p.err)
	}
	pages := make([]*page, len(results))
	for i, result := range results {
		pages[i] = &page{search: s, key: result.key}
	}
	if err := w.readPages(ctx, index, pages); err != nil {
		return err
	}
	for i, result := range results {
		result.Matches, result.Next = pages[i].matches, pages[i].next
	}
	return s.gather(0)
}

func (w *watchedStore) readPages(ctx context.Context, index *indexState, pages []*page) error {
	var keys, firsts pg.TextArray
	limits := make([]int32, len(pages))
	for i, p := range pages {
		keys.Add(p.key)
		firsts.AddString(p.search.firstID)
		limits[i] = int32(p.search.Limit + 1)
	}
	rows, _ := w.db.Query(ctx, index.selectPages, &keys, &firsts, limits)
	defer rows.Close()
	for rows.Next() {
		v := rows.RawValues()
		p := pages[binary.BigEndian.Uint64(v[5])-1]
		if limit := p.search.Limit; len(p.matches) == limit {
			p.next = encodeCursor(p.matches[limit-1].id)
		} else if p.err = p.search.gather(len(v[4])); p.err == nil {
			p.matches = append(p.matches, matchOf(v))
		}
	}
	return rows.Err()
}

// matchOf takes the columns of selectEntries, and copies them in one allocation.
func matchOf(v [][]byte) (m Match) {
	joined := string(v[0]) + string(v[1]) + string(v[2]) + string(v[3]) + string(v[4])
	for i, field := range [...]*string{&m.id, &m.longID, &m.Shard, &m.ShardKey, &m.entry} {
		*field, joined = joined[:len(v[i])], joined[len(v[i]):]
	}
	return m
}
