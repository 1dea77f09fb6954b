package sinktest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

func audits(p *pipeline) {
	t, ctx := p.t, p.t.Context()
	plain, blank, evicted, deleted := order(1, 1), order(2, 1).withNote(""), order(3, 3), order(4, 4)
	p.apply(p.a.Insert(plain.withNote("older")), p.b.Insert(blank), p.a.Insert(evicted), p.a.Insert(deleted))
	p.apply(p.a.Update(plain.withNote("older"), plain), p.a.Delete(deleted))
	p.expect(plain, blank, evicted)

	auditor, err := p.target.Audit(ctx, p.view, []*schema.Table{Orders})
	require.NoError(t, err)
	expect := func(row Row) managed.Item {
		change := Change(Orders, 0, nil, row.Tuple(Orders))
		item, held := auditor.Expect(Orders, change.After)
		require.True(t, held)
		require.Equal(t, string(Orders.AppendIdentity(nil, change.After)), item.Identity)
		return item
	}
	scan := func() (items []managed.Item) {
		require.NoError(t, auditor.Scan(ctx, func(item managed.Item) error {
			items = append(items, item)
			return nil
		}))
		return items
	}
	fetch := func(places ...managed.Item) []managed.Item {
		items, err := auditor.Fetch(ctx, places)
		require.NoError(t, err)
		return items
	}

	expected := []managed.Item{expect(plain), expect(blank), expect(evicted)}
	require.Equal(t, digests(t, expected), digests(t, scan()))
	require.Equal(t, digests(t, expected), digests(t, fetch(scan()...)))
	RequirePages(t, auditor, p.a.Name, p.b.Name)
	require.Equal(t, digests(t, expected[:1]), digests(t, fetch(expect(plain.withNote("other")), expect(deleted))))
	require.NotEqual(t, expected[0].Digest, expect(plain.withNote("other")).Digest)
	require.NotEqual(t, expected[0].Digest, expect(plain.withEmail("other@example.com")).Digest)
	require.ErrorIs(t, auditor.Scan(ctx, func(managed.Item) error { return errCrash }), errCrash)

	require.NoError(t, auditor.Evict(ctx, fetch(expect(evicted))))
	p.expect(plain, blank)
	require.Equal(t, digests(t, expected[:2]), digests(t, scan()))

	// A repair evicts a row and then backfills it.
	p.apply(p.a.Backfill(1, schema.Scope{Keys: []string{"3"}}, evicted)...)
	p.expect(plain, blank, evicted)
}

// expectAudited requires that verify would find the view equal to these rows, and could evict the first of them.
// Shard b has its own local rows and those of the merchants from 4 up.
func (p *pipeline) expectAudited(rows ...Row) {
	p.t.Helper()
	t, ctx, shapes := p.t, p.t.Context(), p.shapes()
	auditor, err := p.target.Audit(ctx, p.view, shapes)
	require.NoError(t, err)
	var expected, scanned []managed.Item
	for _, row := range rows {
		shape := shapes[0]
		if row.Home == p.b.Name || row.Merchant >= 4 {
			shape = shapes[1]
		}
		item, held := auditor.Expect(shape, Change(shape, 0, nil, row.Tuple(shape)).After)
		require.True(t, held)
		expected = append(expected, item)
	}
	require.NoError(t, auditor.Scan(ctx, func(item managed.Item) error {
		scanned = append(scanned, item)
		return nil
	}))
	require.Equal(t, digests(t, expected), digests(t, scanned))
	RequirePages(t, auditor, p.a.Name, p.b.Name)
	fetched, err := auditor.Fetch(ctx, expected)
	require.NoError(t, err)
	require.Equal(t, digests(t, expected), digests(t, fetched))

	fetched, err = auditor.Fetch(ctx, expected[:1])
	require.NoError(t, err)
	require.NoError(t, auditor.Evict(ctx, fetched))
	p.expect(rows[1:]...)
}

// RequirePages requires that small pages add up to what a scan gives, and that each item names one of the sources.
func RequirePages(t *testing.T, auditor managed.Auditor, sources ...string) {
	t.Helper()
	if _, pages := auditor.(managed.Pager); !pages {
		sources = []string{""}
	}
	scanned := map[managed.Item]bool{}
	require.NoError(t, auditor.Scan(t.Context(), func(item managed.Item) error {
		scanned[item] = true
		return nil
	}))
	for _, limit := range []int{1, 2} {
		paged, cursors := map[managed.Item]bool{}, map[string]bool{}
		for after := ""; !cursors[after]; {
			cursors[after] = true
			visited := 0
			next, err := managed.Page(t.Context(), auditor, after, limit, func(item managed.Item, source string) {
				require.Contains(t, sources, source)
				paged[item], visited = true, visited+1
			})
			require.NoError(t, err)
			require.True(t, next == "" || !cursors[next], "the pages go round in a circle")
			require.True(t, sources[0] == "" || visited <= limit+2, "a page of %d has %d items", limit, visited)
			after = next
		}
		require.Equal(t, scanned, paged)
	}
}

func digests(t require.TestingT, items []managed.Item) map[string]uint64 {
	byIdentity := map[string]uint64{}
	for _, item := range items {
		require.NotContains(t, byIdentity, item.Identity, "one item for each row")
		byIdentity[item.Identity] = item.Digest
	}
	return byIdentity
}
