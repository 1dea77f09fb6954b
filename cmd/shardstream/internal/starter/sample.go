package starter

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

const (
	// A table's first few rows are compared before all of them are. A table with more than fullRows is never equal.
	firstRows, fullRows = 100, 50_000
	// valueRows is how many rows of a table show the values of a column.
	valueRows = 1000
)

// content is how a table's rows compare between the shards.
type content int

const (
	// differs also stands for a table that could not be compared.
	differs content = iota
	empty
	equal
	// startsEqual means that the first fullRows rows are equal, and that there are more.
	startsEqual
)

type digest struct {
	Rows int
	Sum  string
}

// compare tells whether a table has the same rows on every shard, by their digests. The table must have a row key.
// A table that some shard lacks differs, as does every table when there is only one shard.
func (f *fleet) compare(ctx context.Context, t *table) content {
	if len(f.shards) == 1 || len(t.copies) < len(f.shards) {
		return differs
	}
	names := lists.Map(t.columns(), func(c source.Column) string { return c.Name })
	for _, limit := range []int{firstRows, fullRows} {
		// A shard that lacks one of the columns fails the query, and so differs.
		query := fmt.Sprintf(`SELECT count(*), coalesce(sum(hashtextextended(ROW(r.*)::text, 0)), 0)::text
			FROM (SELECT %s FROM %s ORDER BY %s LIMIT %d) r`,
			pg.Idents(names), t.qualified(), pg.Idents(t.rowKey()), limit+1)
		digests, err := askAll(ctx, f, func(ctx context.Context, shard int) (digest, error) {
			return pg.One[digest](ctx, f.samples[shard], query)
		})
		switch {
		case err != nil || len(slices.Compact(digests)) > 1:
			return differs
		case digests[0].Rows == 0:
			return empty
		case digests[0].Rows <= limit:
			return equal
		}
	}
	return startsEqual
}

// spread is how a column's values lie on the shards.
type spread int

const (
	unknown spread = iota
	disjoint
	shared
)

// spreadOf samples columns that all hold one kind of value, such as a tenant's id, and tells whether the shards have
// values in common. Up to a tenth may repeat, which allows for a system tenant that is on every shard.
func (f *fleet) spreadOf(ctx context.Context, columns []column) spread {
	samples, err := askAll(ctx, f, func(ctx context.Context, shard int) (values []string, err error) {
		for _, c := range lists.Filter(columns, func(c column) bool { return c.table.on(shard) != nil }) {
			found, err := pg.Column[string](ctx, f.samples[shard], fmt.Sprintf(
				`SELECT DISTINCT v::text FROM (SELECT %s FROM %s LIMIT %d) r(v) WHERE v IS NOT NULL`,
				pg.Ident(c.name), c.table.qualified(), valueRows))
			if err != nil {
				return nil, err
			}
			values = append(values, found...)
		}
		return lists.Union(values), nil
	})
	samples = lists.Filter(samples, func(values []string) bool { return len(values) > 0 })
	if err != nil || len(samples) < 2 {
		return unknown
	}
	seen := len(slices.Concat(samples...))
	if repeats := seen - len(lists.Union(samples...)); 10*repeats > seen {
		return shared
	}
	return disjoint
}

// anyRows tells whether any of the tables has a row on any shard. It says yes if it cannot tell.
func (f *fleet) anyRows(ctx context.Context, tables ...*table) bool {
	const batch = 100 // each table takes a lock
	found, err := askAll(ctx, f, func(ctx context.Context, shard int) (bool, error) {
		here := lists.Filter(tables, func(t *table) bool { return t.on(shard) != nil })
		for part := range slices.Chunk(here, batch) {
			query := "SELECT " + lists.Join(part, " OR ", func(t *table) string {
				return "EXISTS (SELECT FROM " + t.qualified() + ")"
			})
			if found, err := pg.Value[bool](ctx, f.samples[shard], query); err != nil || found {
				return found, err
			}
		}
		return false, nil
	})
	return err != nil || slices.Contains(found, true)
}
