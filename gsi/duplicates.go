package gsi

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink"
)

const (
	// MaxDuplicates is where counting stops.
	MaxDuplicates = 1000
	shownRows     = 3
)

// Duplicates are the keys of a unique index that several rows have, in one store. They hold no value beyond the rows' primary keys.
type Duplicates struct {
	Index string `json:"index"`
	// Keys counts them, up to MaxDuplicates.
	Keys int `json:"keys"`
	// Examples has a few rows for each of some keys.
	Examples [][]DuplicateRow `json:"examples"`
}

// DuplicateRow names a row by the shard that it came from and its primary key.
type DuplicateRow struct {
	Shard string          `json:"shard"`
	Key   json.RawMessage `json:"key"`
}

// Duplicates lists the unique indexes that have any, with examples for up to limit keys each. Its cost does not grow with
// the index. A key that one shard gave up and another took without a claim shows here for as long as the first lags.
func (s *Store) Duplicates(ctx context.Context, limit int) (all []Duplicates, err error) {
	views, err := s.Views(ctx)
	if err != nil {
		return nil, err
	}
	for _, view := range views {
		replaces := func(v sink.View) bool { return v.Serving && v.Name == view.Name && v.Generation > view.Generation }
		if d, _ := s.define(view); !view.Serving || !d.Unique || slices.ContainsFunc(views, replaces) { // Views has defined it
			continue
		}
		found := Duplicates{Index: view.Name}
		err := s.db.QueryRow(ctx, `
			WITH keys AS (SELECT key FROM `+s.duplicates(view)+` d WHERE `+s.isShared(view, "d.key")+` LIMIT $1)
			SELECT (SELECT count(*) FROM keys), (
				SELECT json_agg((
					SELECT json_agg(json_build_object('shard', source, 'key', ('{' || entry || '}')::json -> 'key'))
					FROM (SELECT source, entry FROM `+s.entries(view)+` WHERE key = k.key ORDER BY id LIMIT $3) e))
				FROM (TABLE keys LIMIT $2) k)`, MaxDuplicates, limit, shownRows).Scan(&found.Keys, &found.Examples)
		if err != nil && !pg.Missing(err) { // a rebuild has just dropped it
			return nil, pg.WithoutValues(err)
		}
		if found.Keys > 0 {
			all = append(all, found)
		}
	}
	return all, nil
}

func (s *Store) isShared(view sink.View, key string) string {
	return `EXISTS (SELECT FROM ` + s.entries(view) + ` e WHERE e.key = ` + key + ` OFFSET 1)`
}

// queueRecount brings the list of duplicates up to date for the keys written. It comes last in a batch, under a lock
// that lasts to the commit: two processes could otherwise each write one of a key's rows, and neither see the other's.
// unnamed says that entries may also have gone whose keys no write has.
func (s *Store) queueRecount(statements *pgx.Batch, view sink.View, writes []*write, unnamed bool) {
	var added, removed pg.TextArray
	for _, w := range writes {
		if w.entry == nil {
			removed.Add(w.key)
		} else {
			added.Add(w.key)
		}
	}
	statements.Queue(`SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, s.schema.Name)
	if added.Len() > 0 {
		statements.Queue(`INSERT INTO `+s.duplicates(view)+` SELECT k FROM unnest($1::text[]) k WHERE `+s.isShared(view, "k")+` ON CONFLICT DO NOTHING`, &added)
	}
	resolved := `DELETE FROM ` + s.duplicates(view) + ` d WHERE NOT ` + s.isShared(view, "d.key")
	if unnamed {
		statements.Queue(resolved)
	} else if removed.Len() > 0 {
		statements.Queue(resolved+` AND key = ANY ($1)`, &removed)
	}
}
