package store

import (
	"context"
	"hash/maphash"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

const scanPage = 20000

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
	p, err := a.store.project(a.view, table)
	if err != nil {
		return managed.Item{}, false
	}
	key, stored := p.AppendStoredKey(nil, row)
	if !stored {
		return managed.Item{}, false
	}
	identity := string(table.AppendIdentity(nil, row))
	recordKey := string(table.PlacementKey(row)) // for most rows, what RecordKeyOf would parse out of the identity
	if recordKey == "" {
		recordKey = table.RecordKeyOf(identity)
	}
	return item(identity, string(key), recordKey, string(p.AppendEntry(nil, row))), true
}

func (a auditor) query(ctx context.Context, clauses string, args ...any) ([]managed.Item, error) {
	rows, _ := a.store.db.Query(ctx,
		`SELECT coalesce(long_id, id), key, shard_key, entry FROM `+withoutMarker(a.entries)+clauses, args...)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (managed.Item, error) {
		v := row.RawValues()
		return item(string(v[0]), string(v[1]), string(v[2]), string(v[3])), nil
	})
}

// Scan goes by pages of the primary key, so that it holds no snapshot for long.
func (a auditor) Scan(ctx context.Context, visit func(managed.Item) error) error {
	for comparison, keys, ids := ">=", []string{""}, []string{""}; ; comparison = ">" {
		page, err := a.query(ctx, ` WHERE (key, id) `+comparison+` ($1, $2) ORDER BY key, id LIMIT $3`,
			keys[0], ids[0], scanPage)
		for i := 0; err == nil && i < len(page); i++ {
			err = visit(page[i])
		}
		if err != nil || len(page) < scanPage {
			return err
		}
		keys, ids = addresses(page[scanPage-1:])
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

func (a auditor) Fetch(ctx context.Context, items []managed.Item) ([]managed.Item, error) {
	keys, ids := addresses(items)
	return a.query(ctx, atAddresses, keys, ids)
}

func (a auditor) Evict(ctx context.Context, items []managed.Item) error {
	keys, ids := addresses(items)
	return pg.Exec(ctx, a.store.db, `DELETE FROM `+a.entries+atAddresses, keys, ids)
}
