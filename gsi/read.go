package gsi

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/jackc/pgx/v5"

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

// selectEntries gives the statements for one key from an id on, and for the start of several keys.
func selectEntries(table string) (one, many string) {
	const columns = `id, long_id, source, shard_key, entry`
	return `SELECT ` + columns + ` FROM ` + table + ` WHERE key = $1 AND id >= $2 ORDER BY id LIMIT $3`,
		`SELECT e.*, k.n FROM unnest($1::text[]) WITH ORDINALITY k(key, n), LATERAL (
			SELECT ` + columns + ` FROM ` + table + ` WHERE key = k.key ORDER BY id LIMIT $2) e`
}

func (w *watchedStore) readEntries(ctx context.Context, index *indexState, s *search, results []*Result) error {
	var rows pgx.Rows
	if len(results) == 1 {
		rows, _ = w.db.Query(ctx, index.selectOne, string(results[0].key), s.firstID, s.Limit+1)
	} else {
		var keys pg.TextArray
		for _, result := range results {
			keys.Add(result.key)
		}
		rows, _ = w.db.Query(ctx, index.selectMany, &keys, s.Limit+1)
	}
	defer rows.Close()
	for rows.Next() {
		v, result := rows.RawValues(), results[0]
		if len(results) > 1 {
			result = results[binary.BigEndian.Uint64(v[5])-1]
		}
		if len(result.Matches) == s.Limit {
			result.Next = encodeCursor(result.Matches[s.Limit-1].id)
			continue
		}
		if err := s.gather(len(v[4])); err != nil {
			return err
		}
		result.Matches = append(result.Matches, Match{id: string(v[0]), longID: string(v[1]), Shard: string(v[2]), ShardKey: string(v[3]), entry: string(v[4])})
	}
	return rows.Err()
}
