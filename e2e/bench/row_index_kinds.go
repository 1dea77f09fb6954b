package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

const entryRate, plainIndex = "entries/s", "plain"

// taggedOrders have their address in a document and in an array too.
var taggedOrders = ordersBut("inserts of orders", func(w *workload) {
	w.alter = "ADD contact jsonb, ADD tags text[]"
	w.values += `, jsonb_build_object('by', 'mail',
		'at', jsonb_build_object('email', 'customer' || n || '@example.com')),
		ARRAY['customer' || n || '@example.com', 'customer' || n || '@example.org']`
})

// indexKind is an index that finds each order by its address.
type indexKind struct {
	settings        object
	entries, tables int
}

var (
	plainKind  = indexKind{object{}, 1, 1}
	indexKinds = map[string]indexKind{
		"where": {object{"where": object{"status": object{"not": "void"}, "total": object{"gte": 1}}}, 1, 1},
		"order": {object{"order_by": []string{"created_at"}}, 1, 1},
		"path":  {object{"columns": []object{{"column": "contact", "path": []string{"at", "email"}}}}, 1, 1},
		"each":  {object{"columns": []object{{"column": "tags", "each": true}}}, 2, 1},
		"from": {object{"from": []object{
			{"table": "orders", "columns": []string{"customer_email"}},
			{"table": "orders1", "columns": []string{"customer_email"}},
		}}, 1, 2},
	}
)

// indexOfKind compares the writer and the lookups of one kind of index with those of the plain one.
func indexOfKind(name string) func(context.Context, *bench) (outcome, error) {
	return func(ctx context.Context, b *bench) (outcome, error) {
		entries := b.sized(200_000)
		own, err := b.fillAndLookUp(ctx, ours, indexKinds[name], entries)
		if err != nil {
			return outcome{}, err
		}
		plain, err := b.fillAndLookUp(ctx, plainIndex, plainKind, entries)
		if err != nil {
			return outcome{}, err
		}
		return b.compare(ctx, count(entries)+" entries of an index with "+name, []contender{own, plain},
			atLeast(0.8, entryRate, plainIndex), atLeast(0.8, lookupsMetric, plainIndex))
	}
}

func (b *bench) fillAndLookUp(ctx context.Context, name string, kind indexKind, entries int) (contender, error) {
	w, rows := taggedOrders, entries/kind.entries
	w.tables = kind.tables
	f, err := b.newFleet(ctx, w)
	if err != nil {
		return contender{}, err
	}
	s := indexStore{bench: b, fleet: f, settings: kind.settings}
	queued, err := b.queueTopics(ctx, f, s, rows, b.runs)
	return contender{name, func(ctx context.Context, round int) (sample, error) {
		q := queued[round]
		q.isPeer = name != ours
		drained, err := q.drain(ctx, s, entries, round)
		if err = errors.Join(err, f.store.exec(ctx, "VACUUM ANALYZE", "CHECKPOINT")); err != nil {
			return nil, err
		}
		x := &loadedIndex{q.pipeline, rows}
		server := x.api("", "&max_staleness=1h") // capture has stopped
		_, clients, err := x.warm(ctx, server, round, manyClients)
		if err != nil {
			return nil, err
		}
		length := b.lasting(2 * time.Second)
		answered, err := saturate(clients, server.ask, length)
		return sample{{entryRate, drained[0].value}, {lookupsMetric, float64(answered) / length.Seconds()}}, err
	}}, err
}

const newest, limitedQueries = 20, "a LIMIT query to each shard"

// lookupNewest asks for a page of one key that has very many entries.
func lookupNewest(ctx context.Context, b *bench) (outcome, error) {
	entries := b.sized(100_000)
	f, err := b.newFilledFleet(ctx, overShards(lookupShards), 2*entries, fmt.Sprintf(`
		UPDATE orders SET customer_email = 'hot', created_at = '2030-01-01'::timestamptz + order_id * interval '1 s'
		WHERE order_id <= %d`, entries), "CREATE INDEX ON orders (lower(customer_email), created_at)")
	if err != nil {
		return outcome{}, err
	}
	index := byEmail()
	index["order_by"] = []string{"created_at"}
	x, err := b.loadIndex(ctx, f, index, 2*entries)
	if err != nil {
		return outcome{}, err
	}
	page := func(name string, connections int, before func() int, parameters string) contender {
		server := x.api(name, "")
		server.ask = func(c *lookupClient) error { return c.mustFindNewest(before(), parameters) }
		return contender{name, func(ctx context.Context, round int) (sample, error) {
			_, clients, err := x.warm(ctx, server, round, connections)
			if err != nil {
				return nil, err
			}
			return pageRate(b, func(length time.Duration) (int, error) { return saturate(clients, server.ask, length) })
		}}
	}
	first, deep := func() int { return entries + 1 }, func() int { return 1 + newest + rand.IntN(entries/100) }
	title := fmt.Sprintf("the newest %d of a key with %s entries, on %d shards", newest, count(entries), lookupShards)
	return b.compare(ctx, title,
		[]contender{
			page(ours, fewClients, first, ""), page("ours, the deepest pages", fewClients, deep, ""),
			page(scatterGather, 2, first, scatterMode),
			{limitedQueries, func(ctx context.Context, _ int) (sample, error) { return f.queryNewest(ctx, b) }},
		}, atLeast(10, lookupsMetric, scatterGather))
}

func pageRate(b *bench, run func(time.Duration) (int, error)) (sample, error) {
	started := time.Now()
	answered, err := run(b.lasting(2 * time.Second))
	return sample{{lookupsMetric, float64(answered) / time.Since(started).Seconds()}}, err
}

// mustFindNewest asks for the page of orders that come before one.
func (c *lookupClient) mustFindNewest(before int, parameters string) error {
	c.scratch = fmt.Appendf(c.scratch[:0], "GET /v1/indexes/"+indexName+
		"/lookup?key=hot&order=desc&timeout=1m&limit=%d&lt=%s%s HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n",
		newest, time.Date(2030, 1, 1, 0, 0, before, 0, time.UTC).Format(time.RFC3339), parameters)
	if err := c.exchange(http.StatusOK); err != nil {
		return err
	}
	c.scratch = fmt.Appendf(c.scratch[:0], `"order_id":"%d"`, before-newest)
	if !bytes.Contains(c.answer.Bytes(), c.scratch) {
		return fmt.Errorf("order %d is not in the answer: %s", before-newest, &c.answer)
	}
	return nil
}

// queryNewest is the best that an application could do by itself: it has no HTTP between it and the shards.
func (f *fleet) queryNewest(ctx context.Context, b *bench) (sample, error) {
	ask := func(*lookupClient) error {
		pages := make([][]int64, len(f.shards))
		err := inParallel(f.shards, func(i int, d *database) (err error) {
			rows, _ := d.Query(ctx, `SELECT merchant_id, order_id, status, created_at FROM orders
				WHERE lower(customer_email) = $1 ORDER BY created_at DESC LIMIT 20`, "hot")
			pages[i], err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (id int64, err error) {
				err = row.Scan(nil, &id, nil, nil)
				return id, err
			})
			return err
		})
		all := slices.Concat(pages...)
		slices.Sort(all)
		return errors.Join(err, requireCount("rows", len(all), newest*len(f.shards)))
	}
	return pageRate(b, func(length time.Duration) (int, error) {
		return saturate(make([]*lookupClient, fewClients), ask, length)
	})
}
