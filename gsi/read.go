package gsi

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
)

// find reads the store's freshness and then its entries. In the other order, a write that
// arrived between the two would be vouched for and missing.
func (w *watchedStore) find(ctx context.Context, q Query, generation int, results []*Result, started, since time.Time) error {
	freshSince := started.Add(-q.MaxStaleness)
	index, err := w.index(ctx, q.Index, generation, since)
	if err == nil && len(index.lagging(freshSince)) > 0 {
		index, err = w.index(ctx, q.Index, generation, started) // it may have caught up since it was last asked
	}
	if err != nil {
		return err
	}
	lagging := index.lagging(freshSince)
	for _, result := range results {
		result.Lagging, result.AsOf = lagging, index.asOf
	}
	return w.readEntries(ctx, index, q, results)
}

func (w *watchedStore) index(ctx context.Context, name string, generation int, since time.Time) (*indexState, error) {
	state, err := w.stateSince(ctx, since)
	if err != nil {
		return nil, err
	}
	index, latest := state.generation(name, generation), state.latestServing(name)
	if index == nil || latest != nil && latest.view.Generation > generation {
		return nil, errSuperseded
	}
	return index, nil
}

func (w *watchedStore) readEntries(ctx context.Context, index *indexState, q Query, results []*Result) error {
	after, comparison := "", ">="
	if q.Cursor != "" {
		var err error
		if after, err = decodeCursor(q.Cursor); err != nil {
			return err
		}
		comparison = ">"
	}
	var keys pg.TextArray
	for _, result := range results {
		keys.AddString(string(result.key))
	}
	rows, _ := w.db.Query(ctx, `
		SELECT k.n, e.* FROM unnest($1::text[]) WITH ORDINALITY k(key, n), LATERAL (
			SELECT id, long_id, source, shard_key, entry FROM `+w.entries(index.view)+`
			WHERE key = k.key AND id `+comparison+` $2 ORDER BY id LIMIT $3) e`, &keys, after, q.Limit+1)
	defer rows.Close()
	for rows.Next() {
		v := rows.RawValues()
		result := results[binary.BigEndian.Uint64(v[0])-1]
		if len(result.Matches) == q.Limit {
			result.Next = encodeCursor(result.Matches[q.Limit-1].id)
			continue
		}
		result.Matches = append(result.Matches, Match{id: string(v[1]), longID: string(v[2]), Shard: string(v[3]), ShardKey: string(v[4]), entry: string(v[5])})
	}
	return rows.Err()
}
