package main

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/deploy/stack"
)

// verifyTables measures what verify spends on each table, whatever its size.
func verifyTables(ctx context.Context, b *bench) (outcome, error) {
	const tables, shards, rowsEach, seconds = 120, 2, 100, "verify s"
	search, err := b.stack.StartSearch(ctx, b.newName("search"), stack.SearchOptions{Fast: true})
	if err != nil {
		return outcome{}, err
	}
	b.later(func(context.Context) { _ = search.Remove() })
	w := overTables(tables)
	w.shards, w.transactionRows = shards, rowsEach/shards
	analytics, f, err := b.newClickHouse(ctx, w)
	if err != nil {
		return outcome{}, err
	}
	if err := f.fill(ctx, tables*rowsEach); err != nil {
		return outcome{}, err
	}
	all := object{"*": object{}}
	p, err := b.newPipeline(ctx, f, object{
		"search":    object{"url": search.URL(), "tables": all},
		"analytics": object{"url": analytics.server.URL(), "tables": all},
	})
	if err != nil {
		return outcome{}, err
	}
	if _, err := p.startLoaded(ctx); err != nil {
		return outcome{}, err
	}
	timed := contender{ours, func(ctx context.Context, _ int) (sample, error) {
		took, err := p.command(ctx, "verify")
		return sample{{seconds, took.Seconds()}}, err
	}}
	size := fmt.Sprintf("%d tables of %d rows on %d shards, in search and ClickHouse", tables, rowsEach, shards)
	return b.compare(ctx, size, []contender{timed}, neverAbove(10, seconds))
}
