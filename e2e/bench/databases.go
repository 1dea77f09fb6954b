package main

import (
	"context"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/deploy/stack"
)

// writers is the size of a database's pool.
const writers = 16

// database is a shard or a store that lasts for one row.
type database struct {
	*pgxpool.Pool
	server *stack.Postgres
	url    string
}

func durablePostgres() stack.PostgresOptions {
	// A vacuum of what was just loaded would land in whichever run came next.
	return stack.PostgresOptions{
		Durable:  true,
		Settings: map[string]string{"autovacuum": "off", "shared_buffers": "512MB", "checkpoint_timeout": "1h"},
	}
}

// newShardsOf as a rule puts each on a server of its own, since a walsender reads the WAL of all its server's
// databases.
func (b *bench) newShardsOf(ctx context.Context, w workload) (shards []*database, _ error) {
	var servers []string
	for i := 0; i < w.shards; i += max(1, w.shardsPerServer) {
		servers = append(servers, fmt.Sprint("shard", w.firstServer+len(servers)+1))
	}
	for len(shards) < w.shards {
		more, err := b.newDatabases(ctx, servers[:min(len(servers), w.shards-len(shards))]...)
		if err != nil {
			return nil, err
		}
		shards = append(shards, more...)
	}
	return shards, nil
}

func oneOfEachServer(databases []*database) (some []*database) {
	seen := map[*stack.Postgres]bool{}
	for _, d := range databases {
		if !seen[d.server] {
			seen[d.server], some = true, append(some, d)
		}
	}
	return some
}

func (b *bench) newStore(ctx context.Context) (*database, error) {
	stores, err := b.newDatabases(ctx, "store")
	if err != nil {
		return nil, err
	}
	return stores[0], nil
}

func (b *bench) newDatabases(ctx context.Context, servers ...string) ([]*database, error) {
	databases, name := make([]*database, len(servers)), b.newName("db")
	b.later(func(ctx context.Context) {
		_ = inParallel(databases, func(_ int, d *database) error { return d.drop(ctx, name) })
	})
	var mu sync.Mutex
	return databases, inParallel(servers, func(i int, serverName string) (err error) {
		mu.Lock()
		server := b.postgres[serverName]
		mu.Unlock()
		if server == nil {
			if server, err = b.stack.StartPostgres(ctx, serverName, durablePostgres()); err != nil {
				return err
			}
			mu.Lock()
			b.postgres[serverName] = server
			mu.Unlock()
		}
		if err := server.Exec(ctx, "CREATE DATABASE "+name); err != nil {
			return err
		}
		databases[i], err = openDatabase(ctx, server, server.DatabaseURL(name))
		return err
	})
}

func openDatabase(ctx context.Context, server *stack.Postgres, url string) (*database, error) {
	pool, err := pgxpool.New(ctx, fmt.Sprint(url, "&pool_max_conns=", writers))
	if err != nil {
		return nil, err
	}
	return &database{pool, server, url}, nil
}

// drop takes the database's slots with it.
func (d *database) drop(ctx context.Context, name string) error {
	if d == nil {
		return nil
	}
	d.Close()
	return d.server.Exec(ctx, "DROP DATABASE "+name+" WITH (FORCE)")
}

// exec runs each statement in a transaction of its own.
func (d *database) exec(ctx context.Context, statements ...string) error {
	for _, sql := range statements {
		if _, err := d.Exec(ctx, sql); err != nil {
			return fmt.Errorf("%.100s: %w", sql, err)
		}
	}
	return nil
}

func valueOf[T any](ctx context.Context, d *database, sql string, args ...any) (value T, err error) {
	err = d.QueryRow(ctx, sql, args...).Scan(&value)
	return value, err
}

func postgresAccount(databases ...*database) account {
	a := account{metric: postgresCPU}
	for _, d := range oneOfEachServer(databases) {
		a.roots = append(a.roots, d.server.PID())
	}
	return a
}

func inParallel[T any](items []T, do func(int, T) error) error {
	var g errgroup.Group
	for i, item := range items {
		g.Go(func() error { return do(i, item) })
	}
	return g.Wait()
}

func requireCount(what string, found, wanted int) error {
	if found != wanted {
		return fmt.Errorf("found %d %s, and not %d", found, what, wanted)
	}
	return nil
}

func (d *database) requireRows(ctx context.Context, table string, wanted int) error {
	found, err := valueOf[int](ctx, d, "SELECT count(*) FROM "+table)
	if err != nil {
		return err
	}
	return requireCount("rows in "+table, found, wanted)
}
