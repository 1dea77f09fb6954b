package main

import (
	"context"
	"errors"
	"io"
	"maps"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
)

// moveCopy moves the only tenant from the first shard to the second, and cancels the move after each run.
func moveCopy(ctx context.Context, b *bench) (outcome, error) {
	rows := b.sized(500_000)
	f, err := b.newFleet(ctx, overShards(2))
	if err != nil {
		return outcome{}, err
	}
	from, to := f.shards[0], f.shards[1]
	if err := from.exec(ctx, "INSERT INTO orders"+hotTenant.insertSQL("1", strconv.Itoa(rows)), "VACUUM ANALYZE orders",
		"CHECKPOINT"); err != nil {
		return outcome{}, err
	}
	settings := object{"placement": object{"ring": object{"shards": []string{"s1"}}}}
	maps.Copy(settings, f.emailIndex())
	p, err := b.newPipeline(ctx, f, settings)
	if err != nil {
		return outcome{}, err
	}
	running, err := p.startLoaded(ctx)
	if err != nil {
		return outcome{}, err
	}
	moving := contender{ours, func(ctx context.Context, _ int) (sample, error) {
		m := startMeter(running.account(), postgresAccount(f.shards...), b.kafkaAccount())
		if _, err := p.command(ctx, "reshard", "start", "--key", "1", "--to", "s2", "--wait"); err != nil {
			return nil, running.explain(err)
		}
		measured, copied := m.read().throughput(rowRate, rows), to.requireRows(ctx, "orders", rows)
		_, err := p.command(ctx, "reshard", "cancel")
		return measured, errors.Join(copied, err, to.exec(ctx, "VACUUM orders", "CHECKPOINT"), p.wait(ctx))
	}}
	piping := contender{"COPY", func(ctx context.Context, _ int) (sample, error) {
		table := b.newName("piped")
		if err := to.exec(ctx, "CREATE TABLE "+table+" (LIKE orders INCLUDING ALL)"); err != nil {
			return nil, err
		}
		m := startMeter(postgresAccount(f.shards...))
		err := pipe(ctx, from, "COPY orders TO STDOUT", to, "COPY "+table+" FROM STDIN")
		measured := m.read().throughput(rowRate, rows)
		return measured, errors.Join(err, to.requireRows(ctx, table, rows), to.exec(ctx, "DROP TABLE "+table),
			p.wait(ctx))
	}}
	replicating := contender{"logical replication", func(ctx context.Context, _ int) (sample, error) {
		measured, err := b.replicateLogically(ctx, f, rows)
		return measured, errors.Join(err, p.wait(ctx))
	}}
	// The broker's JVM has yet to compile its code.
	if err := b.warmUp(ctx, moving); err != nil {
		return outcome{}, err
	}
	return b.compare(ctx, "one tenant's "+count(rows)+" orders, until `reshard start --wait` returns",
		[]contender{moving, piping, replicating}, atLeast(0.5, rowRate, piping.name))
}

// replicateLogically times Postgres's own way to copy the orders and then keep them up to date: from
// CREATE SUBSCRIPTION until the table is ready. It verifies nothing.
func (b *bench) replicateLogically(ctx context.Context, f *fleet, rows int) (sample, error) {
	from, to := f.shards[0], f.shards[1]
	// A subscriber's table must have the publisher's name, so it needs a database of its own.
	name := b.newName("native")
	if err := to.server.Exec(ctx, "CREATE DATABASE "+name); err != nil {
		return nil, err
	}
	subscriber, err := openDatabase(ctx, to.server, to.server.DatabaseURL(name))
	if err != nil {
		return nil, err
	}
	b.later(func(ctx context.Context) {
		_ = subscriber.exec(ctx, "DROP SUBSCRIPTION IF EXISTS "+name)
		_, _ = subscriber.drop(ctx, name), from.exec(ctx, "DROP PUBLICATION IF EXISTS "+name)
	})
	err = errors.Join(subscriber.exec(ctx, f.schema()...),
		from.exec(ctx, "CREATE PUBLICATION "+name+" FOR TABLE orders"))
	if err != nil {
		return nil, err
	}
	m := startMeter(postgresAccount(from, to))
	err = subscriber.exec(ctx, "CREATE SUBSCRIPTION "+name+" CONNECTION "+pg.Literal(from.url)+" PUBLICATION "+name)
	if err != nil {
		return nil, err
	}
	err = retry.Poll(ctx, 10*time.Millisecond, func() (bool, error) {
		return valueOf[bool](ctx, subscriber, "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel")
	})
	measured := m.read().throughput(rowRate, rows)
	return measured, errors.Join(err, subscriber.requireRows(ctx, "orders", rows))
}

func pipe(ctx context.Context, from *database, out string, to *database, in string) error {
	reader, writer := io.Pipe()
	var g errgroup.Group
	g.Go(func() error {
		err := from.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
			_, err := conn.Conn().PgConn().CopyTo(ctx, writer, out)
			return err
		})
		return errors.Join(err, writer.CloseWithError(err))
	})
	g.Go(func() error {
		defer reader.Close()
		return to.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
			_, err := conn.Conn().PgConn().CopyFrom(ctx, reader, in)
			return err
		})
	})
	return g.Wait()
}
