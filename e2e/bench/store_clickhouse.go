package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/shardstream/shardstream/deploy/stack"
)

// newClickHouse also gives the shards that are to fill it.
func (b *bench) newClickHouse(ctx context.Context, w workload) (clickHouseStore, *fleet, error) {
	server, err := b.stack.StartClickHouse(ctx, b.newName("clickhouse"))
	if err != nil {
		return clickHouseStore{}, nil, err
	}
	b.later(func(context.Context) { _ = server.Remove() })
	f, err := b.newFleet(ctx, w)
	return clickHouseStore{b, server}, f, err
}

func sinkClickHouse(rows int) func(context.Context, *bench) (outcome, error) {
	return func(ctx context.Context, b *bench) (outcome, error) {
		s, f, err := b.newClickHouse(ctx, orders)
		if err != nil {
			return outcome{}, err
		}
		return b.drainIntoStore(ctx, f, s, b.sized(rows), 0.3)
	}
}

// sinkVariation has no peer. It shows what an input other than plain inserts does to the fastest sink.
func sinkVariation(w workload, changes int) func(context.Context, *bench) (outcome, error) {
	return func(ctx context.Context, b *bench) (outcome, error) {
		s, f, err := b.newClickHouse(ctx, w)
		if err != nil {
			return outcome{}, err
		}
		queued, err := b.queueTopics(ctx, f, s, b.sized(changes), b.runs)
		if err != nil {
			return outcome{}, err
		}
		return b.compare(ctx, count(b.sized(changes))+" "+w.about+", into ClickHouse",
			[]contender{{ours, func(ctx context.Context, round int) (sample, error) {
				return queued[round].drain(ctx, s, b.sized(changes), round)
			}}})
	}
}

type clickHouseStore struct {
	*bench
	server *stack.ClickHouse
}

func (s clickHouseStore) target() (object, string) {
	return object{"analytics": object{"url": s.server.URL(), "tables": object{"orders": object{}}}}, "analytics"
}

func (s clickHouseStore) pid() int { return s.server.PID() }

func (s clickHouseStore) ask(ctx context.Context, sql string, data []byte) ([]byte, error) {
	return ask(ctx, http.MethodPost, s.server.HTTPURL()+"/?async_insert=0&query="+url.QueryEscape(sql), data)
}

func (s clickHouseStore) checkpoints(ctx context.Context, p *pipeline) ([]map[int]string, error) {
	answer, err := s.ask(ctx, `SELECT toJSONString(mapFromArrays(groupArray(partition), groupArray(ledger)))
		FROM _`+p.config.Name+`.checkpoints FINAL FORMAT RawBLOB`, nil)
	if err != nil {
		return nil, err
	}
	checkpoints := map[int]string{}
	err = json.Unmarshal(answer, &checkpoints)
	return []map[int]string{checkpoints}, err
}

func (s clickHouseStore) requireFilled(ctx context.Context, p *pipeline, rows int) error {
	return s.requireRows(ctx, p.config.Name+".orders", rows)
}

func (s clickHouseStore) requireRows(ctx context.Context, table string, wanted int) error {
	answer, err := s.ask(ctx, "SELECT count() FROM "+table, nil)
	if err != nil {
		return err
	}
	found, err := strconv.Atoi(strings.TrimSpace(string(answer)))
	if err != nil {
		return err
	}
	return requireCount("rows in "+table, found, wanted)
}

// prepareRaw inserts blocks in the native format, in the order of the changes, into a plain table.
// That table calls fsync as the sink's tables do.
func (s clickHouseStore) prepareRaw(ctx context.Context, p *pipeline, rows int) (rawLoad, error) {
	const blockRows = 100_000
	_, err := s.ask(ctx, "CREATE TABLE pattern ENGINE = Memory AS SELECT * FROM "+p.config.Name+".orders", nil)
	var blocks [][]byte
	for first := 1; first <= rows && err == nil; first += blockRows {
		var block []byte
		block, err = s.ask(ctx, fmt.Sprintf("SELECT * FROM pattern WHERE order_id BETWEEN %d AND %d ORDER BY "+
			"order_id FORMAT Native", first, first+blockRows-1), nil)
		blocks = append(blocks, block)
	}
	return rawLoad{
		create: func(ctx context.Context, name string) error {
			s.later(func(ctx context.Context) { _, _ = s.ask(ctx, "DROP TABLE "+name+" SYNC", nil) })
			_, err := s.ask(ctx, "CREATE TABLE "+name+` AS pattern ENGINE = MergeTree ORDER BY (merchant_id, order_id)
				SETTINGS fsync_after_insert = 1, fsync_part_directory = 1`, nil)
			return err
		},
		write: func(ctx context.Context, name string) error {
			for _, block := range blocks {
				if _, err := s.ask(ctx, "INSERT INTO "+name+" FORMAT Native", block); err != nil {
					return err
				}
			}
			return nil
		},
		requireFilled: func(ctx context.Context, name string) error { return s.requireRows(ctx, name, rows) },
	}, err
}
