package store

import (
	"context"
	"hash/maphash"
	"slices"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

const scanPage, fetchBatch = 20000, 1000

var digestSeed = maphash.MakeSeed()

// auditor implements managed.Auditor. An item's Place is its entry's key.
type auditor struct {
	store   *Store
	view    sink.View
	entries string
}

// Audit implements managed.Target.
func (s *Store) Audit(_ context.Context, view sink.View, _ []*schema.Table) (managed.Auditor, error) {
	return auditor{s, view, s.tablesOf(view).entries}, nil
}

func item(identity, key, shardKey, entry string) managed.Item {
	return managed.Item{
		Identity: identity, Place: key, Digest: maphash.Comparable(digestSeed, [3]string{key, shardKey, entry}),
	}
}

func (a auditor) Expect(table *schema.Table, row schema.Row) (managed.Item, bool) {
	return managed.FirstExpected(a, table, row)
}

// AppendExpected implements managed.Spreader.
func (a auditor) AppendExpected(items []managed.Item, table *schema.Table, row schema.Row) []managed.Item {
	var keys index.Keys
	p, err := a.store.project(a.view, table)
	if err == nil {
		_, err = p.StoredKeys(&keys, nil, row)
	}
	if err != nil || len(keys.List) == 0 {
		return items
	}
	identity, entry := string(table.AppendIdentity(nil, row)), string(p.AppendEntry(nil, row))
	recordKey := string(table.PlacementKey(row)) // for most rows, what RecordKeyOf would parse out of the identity
	if recordKey == "" {
		recordKey = table.RecordKeyOf(identity)
	}
	for _, key := range keys.List {
		items = append(items, item(identity, string(key), recordKey, entry))
	}
	return items
}

func (a auditor) query(ctx context.Context, visit func(managed.Item, string), clauses string, args ...any) error {
	rows, _ := a.store.db.Query(ctx,
		`SELECT coalesce(long_id, id), key, shard_key, entry, source FROM `+withoutMarker(a.entries)+clauses, args...)
	defer rows.Close()
	for rows.Next() {
		v := rows.RawValues()
		visit(item(string(v[0]), string(v[1]), string(v[2]), string(v[3])), string(v[4]))
	}
	return pg.WithoutValues(rows.Err())
}

// Page follows the primary key. Its cursor is the last entry's.
func (a auditor) Page(
	ctx context.Context, after string, limit int, visit func(managed.Item, string),
) (string, error) {
	comparison, from := ">=", []string{"", ""}
	if parts := schema.SplitKey(after); len(parts) == len(from) {
		comparison, from = ">", parts
	}
	var last managed.Item
	count := 0
	err := a.query(ctx, func(item managed.Item, source string) {
		last, count = item, count+1
		visit(item, source)
	}, ` WHERE (key, id) `+comparison+` ($1, $2) ORDER BY key, id LIMIT $3`, from[0], from[1], limit)
	if err != nil || count < limit {
		return "", err
	}
	keys, ids := addresses([]managed.Item{last})
	return string(schema.JoinKey(nil, keys[0], ids[0])), nil
}

// Scan goes by pages, so that it holds no snapshot for long.
func (a auditor) Scan(ctx context.Context, visit func(managed.Item) error) (err error) {
	for after := ""; ; {
		var page []managed.Item
		after, err = a.Page(ctx, after, scanPage, func(item managed.Item, _ string) { page = append(page, item) })
		for i := 0; err == nil && i < len(page); i++ {
			err = visit(page[i])
		}
		if err != nil || after == "" {
			return err
		}
	}
}

// addresses gives the primary keys of the items' entries.
func addresses(items []managed.Item) (keys, ids []string) {
	for _, item := range items {
		keys, ids = append(keys, item.Place), append(ids, string(index.Shorten([]byte(item.Identity), 0)))
	}
	return keys, ids
}

const atAddresses = ` WHERE (key, id) IN (SELECT * FROM unnest($1::text[], $2::text[]))`

func (a auditor) Fetch(ctx context.Context, items []managed.Item) (found []managed.Item, _ error) {
	collect := func(item managed.Item, _ string) { found = append(found, item) }
	for batch := range slices.Chunk(items, fetchBatch) {
		keys, ids := addresses(batch)
		if err := a.query(ctx, collect, atAddresses, keys, ids); err != nil {
			return nil, err
		}
	}
	return found, nil
}

func (a auditor) Evict(ctx context.Context, items []managed.Item) error {
	keys, ids := addresses(items)
	return pg.Exec(ctx, a.store.db, `DELETE FROM `+a.entries+atAddresses, keys, ids)
}
