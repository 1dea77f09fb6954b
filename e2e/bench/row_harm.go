package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// These rows measure what a reader of the WAL costs the application. Each run has a new database, in which pgbench
// makes a fixed number of transactions while the contender streams them to Kafka.

const (
	walPerTransaction = "WAL bytes a transaction"
	perPostgresCPU    = "tx per Postgres CPU-s"
	transactionRate   = "transactions/s"

	noPipeline      = "no pipeline"
	debeziumFull    = "Debezium, FULL"
	debeziumDefault = "Debezium, DEFAULT"
	pgbenchClients  = 4
)

// application is a load that pgbench makes.
type application struct {
	about string
	// initialize holds pgbench's options for making its own tables, if they are used. schema runs afterwards.
	initialize []string
	schema     string
	// shardKeys has each table's. script is empty for pgbench's own.
	shardKeys map[string]string
	script    string
	// index is the target that a configuration needs.
	index object
	// changes is the number of rows that a transaction changes.
	transactions, changes int
}

var (
	tpcb = application{
		about:      "of pgbench's own transactions at scale 10",
		initialize: []string{"--initialize", "--scale", "10", "--quiet"},
		schema:     "ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY",
		shardKeys: map[string]string{
			"pgbench_accounts": "aid", "pgbench_branches": "bid", "pgbench_tellers": "tid", "pgbench_history": "id",
		},
		index:        object{"table": "pgbench_tellers", "columns": []string{"bid"}},
		transactions: 60_000, changes: 4,
	}
	counter = application{
		about: "updates of a counter beside an excluded 50 kB value",
		schema: `CREATE TABLE documents (merchant_id int, id int, views int, body text, PRIMARY KEY (merchant_id, id));
			INSERT INTO documents SELECT 1, n, 0, ` + randomNote(50_000) + ` FROM generate_series(1, 200) n`,
		shardKeys: map[string]string{"documents": "merchant_id"},
		script: "\\set id random(1, 200)\n" +
			"UPDATE documents SET views = views + 1 WHERE merchant_id = 1 AND id = :id;\n",
		index:        object{"table": "documents", "columns": []string{"views"}},
		transactions: 20_000, changes: 1,
	}
)

// streamer starts a contender on a fleet. caughtUp returns once Kafka has that many more changes.
type streamer func(ctx context.Context, f *fleet) (caughtUp func(changes int) error, err error)

// harm compares one setting of replica_identity with no pipeline, and with Debezium under the same identity.
func harm(a application, identity string, goals ...goal) func(context.Context, *bench) (outcome, error) {
	return func(ctx context.Context, b *bench) (outcome, error) {
		d, err := b.debezium(ctx)
		if err != nil {
			return outcome{}, err
		}
		sized := a
		sized.transactions = b.sized(a.transactions)
		size := fmt.Sprintf("%s %s, from %d clients, with replica_identity: %s",
			count(sized.transactions), a.about, pgbenchClients, identity)
		contenders := []contender{
			b.under(ours, sized, b.captureOf(a, identity)),
			b.under(noPipeline, sized, func(context.Context, *fleet) (func(int) error, error) {
				return func(int) error { return nil }, nil
			}),
		}
		peer, clause := debeziumFull, "FULL"
		if identity == "key" {
			peer, clause = debeziumDefault, "DEFAULT"
		}
		if d != nil {
			size += "; " + d.about()
			contenders = append(contenders, b.under(peer, sized, d.connectorOf(a, clause)))
		}
		return b.compare(ctx, size, contenders, slices.Concat(goals, []goal{atLeast(1, perPostgresCPU, peer)})...)
	}
}

// under runs the application while a contender streams it. Postgres's CPU is counted until the contender has caught up,
// so that one which lags does not look cheap.
func (b *bench) under(name string, a application, start streamer) contender {
	return contender{name, func(ctx context.Context, _ int) (_ sample, err error) {
		f, err := b.newApplication(ctx, a)
		if err != nil {
			return nil, err
		}
		caughtUp, err := start(ctx, f)
		if err != nil {
			return nil, err
		}
		shard := f.shards[0]
		if err := shard.exec(ctx, "VACUUM ANALYZE", "CHECKPOINT"); err != nil {
			return nil, err
		}
		from, err := valueOf[string](ctx, shard, "SELECT pg_current_wal_insert_lsn()::text")
		if err != nil {
			return nil, err
		}
		release, err := isolate(postgresAccount(shard))
		defer func() { err = errors.Join(err, release()) }()
		if err != nil {
			return nil, err
		}
		m := startMeter(postgresAccount(shard))
		if err := b.runApplication(ctx, shard, a); err != nil {
			return nil, err
		}
		elapsed := time.Since(m.started)
		if err := caughtUp(a.transactions * a.changes); err != nil {
			return nil, err
		}
		cpu, transactions := m.read().cpu.value(postgresCPU), float64(a.transactions)
		wal, err := valueOf[float64](ctx, shard, "SELECT (pg_current_wal_insert_lsn() - $1::pg_lsn)::float8", from)
		return sample{
			{walPerTransaction, wal / transactions}, {perPostgresCPU, transactions / max(cpu, clockTick.Seconds())},
			{transactionRate, transactions / elapsed.Seconds()},
		}, err
	}}
}

func (b *bench) newApplication(ctx context.Context, a application) (f *fleet, err error) {
	f = &fleet{}
	if f.store, err = b.newStore(ctx); err != nil {
		return nil, err
	}
	if f.shards, err = b.newShardsOf(ctx, workload{shards: 1}); err != nil {
		return nil, err
	}
	if a.initialize != nil {
		if err := b.pgbench(ctx, f.shards[0], a.initialize...); err != nil {
			return nil, err
		}
	}
	return f, f.onShards(ctx, a.schema)
}

func (b *bench) runApplication(ctx context.Context, shard *database, a application) error {
	args := []string{
		"--no-vacuum", "--protocol", "prepared", "--random-seed", "1", "--client", fmt.Sprint(pgbenchClients),
		"--transactions", fmt.Sprint(a.transactions / pgbenchClients),
	}
	if a.script != "" {
		path := filepath.Join(b.dir, b.newName("script"))
		if err := os.WriteFile(path, []byte(a.script), 0o600); err != nil {
			return err
		}
		args = append(args, "--file", path)
	}
	return b.pgbench(ctx, shard, args...)
}

func (b *bench) pgbench(ctx context.Context, shard *database, args ...string) error {
	onShardsCore := []string{"--cpu-list", ownCore, filepath.Join(shard.server.BinDir(), "pgbench")}
	running, err := b.spawn("taskset", slices.Concat(onShardsCore, args, []string{shard.url})...)
	if err != nil {
		return err
	}
	return running.wait(ctx)
}

// captureOf runs every role, with the audit and one small index, as a user would.
func (b *bench) captureOf(a application, identity string) streamer {
	return func(ctx context.Context, f *fleet) (func(int) error, error) {
		tables := object{}
		for table, key := range a.shardKeys {
			tables[table] = object{"shard_key": key, "replica_identity": identity}
		}
		if documents, ok := tables["documents"].(object); ok {
			documents["exclude"] = []string{"body"}
		}
		p, err := b.newPipeline(ctx, f, object{
			"tables": tables,
			"gsi":    object{"stores": object{"g1": object{"url": f.store.url}}, "indexes": object{indexName: a.index}},
		})
		if err != nil {
			return nil, err
		}
		running, err := p.startLoaded(ctx)
		if err != nil {
			return nil, err
		}
		from, err := p.topic.ends(ctx)
		return func(changes int) error {
			// Progress records are counted too, so wait is what shows that the last change has arrived.
			if _, err := p.topic.awaitRecords(ctx, from, changes); err != nil {
				return running.explain(err)
			}
			return running.explain(p.wait(ctx))
		}, err
	}
}

func (d *debezium) connectorOf(a application, identity string) streamer {
	return func(ctx context.Context, f *fleet) (func(int) error, error) {
		slot := d.newName("peer")
		var tables, statements []string
		for table := range a.shardKeys {
			tables = append(tables, "public."+table)
			statements = append(statements, "ALTER TABLE "+table+" REPLICA IDENTITY "+identity)
		}
		list := strings.Join(tables, ",")
		statements = append(statements, "CREATE PUBLICATION "+peerPublication+" FOR TABLE "+list, createSlotSQL(slot))
		if err := f.onShards(ctx, statements...); err != nil {
			return nil, err
		}
		t, err := d.startConnectors(ctx, f, slot, streamOnly, d.tuned(), properties{
			"table.include.list": list, "topic.regex": ".+", "column.exclude.list": "public.documents.body",
		})
		if err != nil {
			return nil, err
		}
		return func(changes int) error {
			_, err := t.awaitRecords(ctx, t.start(), changes)
			return d.explain(err)
		}, d.explain(f.awaitReader(ctx, "^"+slot+"$"))
	}
}
