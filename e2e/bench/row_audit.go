package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

const (
	unaudited   = "audit off"
	shardShare  = "shard % of a core"
	auditsTable = "shardstream__control_%s.audits"
)

// walks are the halves of the audit's pass. Each has the cursor at which it begins, and a metric for the CPU that it
// adds to a shard.
var walks = []struct{ cursor, metric string }{
	{`{}`, "first walk adds, % core"}, {`{"paging": true}`, "second walk adds, % core"},
}

// auditCost measures the audit at its default rate, in the middle of a table that is too large to finish.
func auditCost(ctx context.Context, b *bench) (outcome, error) {
	const mostCPU, unmoved = 2, 1.1
	keys, length := b.sized(200_000), b.lasting(10*time.Second)
	f, err := b.newFilledFleet(ctx, overShards(1), keys)
	if err != nil {
		return outcome{}, err
	}
	on, err := b.newPipelines(ctx, f, f.emailIndex(), 1)
	if err != nil {
		return outcome{}, err
	}
	x := &loadedIndex{on[0], keys}
	off, err := x.withoutAudit()
	if err := errors.Join(err, f.store.exec(ctx, "VACUUM ANALYZE", "CHECKPOINT")); err != nil {
		return outcome{}, err
	}
	// The shard's CPU with the audit off, in the latest such run, is what the walks add to.
	var idle float64
	without := contender{unaudited, func(ctx context.Context, _ int) (sample, error) {
		share, delays, err := off.lookUpFor(ctx, length)
		idle = share
		return append(sample{{shardShare, share}}, delaySample(delays)...), err
	}}
	with := contender{ours, func(ctx context.Context, _ int) (measured sample, _ error) {
		var all []time.Duration
		var mean float64
		for _, walk := range walks {
			share, delays, err := x.lookUpDuringWalk(ctx, walk.cursor, length)
			if err != nil {
				return nil, err
			}
			measured, all = append(measured, reading{walk.metric, share - idle}), append(all, delays...)
			mean += share / float64(len(walks))
		}
		return append(append(measured, reading{shardShare, mean}), delaySample(all)...), nil
	}}
	if err := b.warmUp(ctx, without); err != nil {
		return outcome{}, err
	}
	size := fmt.Sprintf("%s keys on one shard, %d lookups/s for %s of each walk", count(keys), pacedLookups, length)
	return b.compare(ctx, size, []contender{with, without},
		atMost(mostCPU, walks[0].metric, ""), atMost(mostCPU, walks[1].metric, ""), atMost(unmoved, p99, unaudited))
}

// withoutAudit is the same pipeline, under a file that turns the audit off.
func (x *loadedIndex) withoutAudit() (*loadedIndex, error) {
	text, err := os.ReadFile(x.path)
	if err != nil {
		return nil, err
	}
	p := *x.pipeline
	p.path += ".off"
	text = bytes.Replace(text, []byte("{"), []byte(`{"audit": {"rows_per_second": 0},`), 1)
	return &loadedIndex{&p, x.keys}, os.WriteFile(p.path, text, 0o600)
}

// lookUpDuringWalk has the audit begin at a cursor, and fails unless it has advanced from there with no error.
func (x *loadedIndex) lookUpDuringWalk(
	ctx context.Context, cursor string, length time.Duration,
) (share float64, delays []time.Duration, err error) {
	table := fmt.Sprintf(auditsTable, x.config.Name)
	err = x.fleet.store.exec(ctx, fmt.Sprintf(`UPDATE %s SET progress = '{"pass": {"cursor": %s}}'`, table, cursor))
	if err != nil {
		return 0, nil, err
	}
	if share, delays, err = x.lookUpFor(ctx, length); err != nil {
		return 0, nil, err
	}
	advanced, err := valueOf[int](ctx, x.fleet.store, `SELECT count(*) FROM `+table+`
		WHERE progress #> '{pass, cursor}' <> $1 AND report ->> 'skipped' = ''`, cursor)
	return share, delays, errors.Join(err, requireCount("views in the middle of a pass", advanced, 1))
}

// lookUpFor runs the pipeline under paced lookups. It gives the shard's CPU, in percent of a core, and their delays.
func (x *loadedIndex) lookUpFor(
	ctx context.Context, length time.Duration,
) (share float64, delays []time.Duration, err error) {
	defer x.scope()()
	running, err := x.start("capture", "gsi")
	if err != nil {
		return 0, nil, err
	}
	if err := x.wait(ctx); err != nil {
		return 0, nil, running.explain(err)
	}
	api := x.api(unaudited, "")
	_, clients, err := x.warm(ctx, api, 0, fewClients)
	if err != nil {
		return 0, nil, err
	}
	m := startMeter(postgresAccount(x.fleet.shards...))
	delays, err = newSchedule(pacedLookups, length).
		run(ctx, len(clients), func(_ context.Context, client, _ int) error { return api.ask(clients[client]) })
	cost := m.read()
	return 100 * cost.cpu[0].value / cost.elapsed.Seconds(), delays, errors.Join(err, running.stop(ctx))
}
