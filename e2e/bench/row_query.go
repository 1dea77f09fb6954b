package main

import (
	"bytes"
	"context"
	"fmt"
	"time"
)

const plainTable = "plain table"

// queryClickHouse updates some rows after the load, so that the view has old versions to hide.
func queryClickHouse(ctx context.Context, b *bench) (outcome, error) {
	rows := b.sized(5_000_000)
	s, f, err := b.newClickHouse(ctx, orders)
	if err == nil {
		err = f.fill(ctx, rows)
	}
	if err != nil {
		return outcome{}, err
	}
	target, _ := s.target()
	p, err := b.newPipeline(ctx, f, target)
	if err != nil {
		return outcome{}, err
	}
	running, err := p.start()
	if err != nil {
		return outcome{}, err
	}
	view := p.config.Name + ".orders"
	for _, step := range []func() error{
		func() error { return p.wait(ctx) },
		func() error { return f.onShards(ctx, `UPDATE orders SET total = total + 1 WHERE order_id % 97 = 0`) },
		func() error { return p.wait(ctx) },
		func() error { return running.stop(ctx) },
		func() error { return s.requireRows(ctx, view, rows) },
	} {
		if err := step(); err != nil {
			return outcome{}, err
		}
	}
	if _, err := s.ask(ctx, "CREATE TABLE plain ENGINE = MergeTree ORDER BY (merchant_id, order_id) AS SELECT * FROM "+
		view, nil); err != nil {
		return outcome{}, err
	}
	const revenue = "SELECT status, count(), sum(total) FROM %s GROUP BY status ORDER BY status"
	expected, err := s.ask(ctx, fmt.Sprintf(revenue, "plain"), nil)
	if err != nil {
		return outcome{}, err
	}
	querying := func(name, table string) contender {
		return contender{name, func(ctx context.Context, _ int) (sample, error) {
			const queries = 5
			started := time.Now()
			for range queries {
				answer, err := s.ask(ctx, fmt.Sprintf(revenue, table), nil)
				if err != nil {
					return nil, err
				}
				if !bytes.Equal(answer, expected) {
					return nil, fmt.Errorf("%s gave another answer", table)
				}
			}
			return sample{{"query ms", milliseconds(time.Since(started) / queries)}}, nil
		}}
	}
	return b.compare(ctx, "revenue by status over "+count(rows)+" orders, 1% of them just updated", []contender{
		querying(ours, view), querying(plainTable, "plain"),
	})
}
