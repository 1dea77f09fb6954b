package source

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/pg"
)

// defaultPoolSize applies unless the URL has pool_max_conns.
const defaultPoolSize = 8

// Metadata is the pipeline's own tables on a shard. Its methods are those that a caller may want in a transaction.
// Called on a Shard, they run on the pool. Called on the result of In, they are part of that transaction.
type Metadata struct {
	// own expands {schema} in each statement.
	own pg.Querier
}

// In returns the shard's Metadata as a transaction on this shard sees it.
func (s *Shard) In(tx pgx.Tx) Metadata { return Metadata{s.Schema.On(tx)} }

// Transact runs work in a transaction, and commits it unless work fails.
func (s *Shard) Transact(ctx context.Context, work func(tx Metadata) error) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error { return work(s.In(tx)) })
}

// Exec runs a statement on one of the shard's connections.
func (s *Shard) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return s.pool.Exec(ctx, sql, args...)
}

// Query runs a query on one of the shard's connections.
func (s *Shard) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return s.pool.Query(ctx, sql, args...)
}

// QueryRow runs a query that gives one row.
func (s *Shard) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return s.pool.QueryRow(ctx, sql, args...)
}

// BeginTx starts a transaction, which holds a connection until it ends.
func (s *Shard) BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error) {
	return s.pool.BeginTx(ctx, options)
}

// SendBatch runs the statements in one round trip and one transaction.
func (s *Shard) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	return s.pool.SendBatch(ctx, batch)
}

// MaxConnections is the most that this process opens to the shard, apart from its walsender and
// its Decoder's.
func (s *Shard) MaxConnections() int { return int(s.pool.Stat().MaxConns()) }

// Role is the Postgres role that the pipeline connects as.
func (s *Shard) Role() string { return s.pool.Config().ConnConfig.User }

// Reconnect closes the open connections. If the URL names several hosts, new ones may lead to another server.
func (s *Shard) Reconnect() { s.pool.Reset() }

// Close closes the shard's connections.
func (s *Shard) Close() {
	pg.Close(s.pool)
	s.decoders.close()
}
