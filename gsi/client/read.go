package client

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// A replica that does not answer in replicaTimeout is not tried again for replicaBackoff.
	replicaTimeout = 500 * time.Millisecond
	replicaBackoff = 2 * time.Second
	// longRead is a time in which a key could have been handed over, and its old rows deleted.
	longRead = 250 * time.Millisecond
)

type replica struct {
	*pgxpool.Pool
	failed atomic.Pointer[time.Time]
}

// Read runs queries for a shard key on a replica that has replayed the token's write, or else on the primary.
// The token is from a write to that key. With a zero one, any replica will do.
//
// A former owner would answer with no rows and no error. So Read first has the server confirm that it has the key, and
// follows a refusal to the owner. work runs once. If it takes long and the key has moved meanwhile, Read returns the
// shard's refusal, since work may have missed rows.
func (r *Router) Read(ctx context.Context, key string, after Token, work func(*pgx.Conn) error) error {
	place := (*routing).WriteOwner
	if after == (Token{}) {
		place = (*routing).ReadOwner
	}
	var outcome error
	err := r.onOwner(ctx, key, place, func(known *routing, owner string) error {
		check := func(conn *pgx.Conn) error { return known.checkReader(ctx, conn, key, after) }
		conn, err := r.acquire(ctx, owner, after, check)
		if err != nil {
			return err
		}
		defer conn.Release()
		started := time.Now()
		outcome = work(conn.Conn())
		if outcome == nil && time.Since(started) > longRead {
			outcome = check(conn.Conn())
		}
		return nil
	})
	return cmp.Or(err, outcome)
}

// checkReader fails with a refusal unless the server may answer for the key. A shard that only takes the key's reads
// passes in a read-only transaction. It can be behind, so it will not do for a read with a token.
func (known *routing) checkReader(ctx context.Context, conn *pgx.Conn, key string, after Token) error {
	sql := known.ownerCheck
	if sql == "" {
		return nil
	}
	if after == (Token{}) {
		sql += " FROM pg_catalog.set_config('transaction_read_only', 'on', true)"
	}
	_, err := conn.Exec(ctx, sql, key)
	return err
}

// ReadShard is Read on a shard by its name, such as a Match's. It needs no placement, so it reaches local rows.
// It does not check who owns them.
func (r *Router) ReadShard(ctx context.Context, name string, after Token, work func(*pgx.Conn) error) error {
	conn, err := r.acquire(ctx, name, after, func(*pgx.Conn) error { return nil })
	if err != nil {
		return err
	}
	defer conn.Release()
	return work(conn.Conn())
}

// acquire gives a connection that has passed a check: to a replica with the token's write, or else to the primary.
// A replica can fail the check for being behind a cutover, so only the primary's error counts.
func (r *Router) acquire(
	ctx context.Context, name string, after Token, check func(*pgx.Conn) error,
) (*pgxpool.Conn, error) {
	shard, err := r.shard(name)
	if err != nil {
		return nil, err
	}
	// After a move, the token's LSN says nothing of the new owner's replicas.
	if after.Shard == name || after == (Token{}) {
		if conn := shard.replicaWith(ctx, after); conn != nil {
			if check(conn.Conn()) == nil {
				return conn, nil
			}
			conn.Release()
		}
	}
	conn, err := shard.primary.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	if err := check(conn.Conn()); err != nil {
		conn.Release()
		return nil, err
	}
	return conn, nil
}

// replicaWith gives a connection to a replica that has replayed the token's write, or nil if none has.
func (p *pools) replicaWith(ctx context.Context, token Token) *pgxpool.Conn {
	first := p.turn.Add(1)
	for i := range uint32(len(p.replicas)) {
		replica := p.replicas[(first+i)%uint32(len(p.replicas))]
		if failed := replica.failed.Load(); failed != nil && time.Since(*failed) < replicaBackoff {
			continue
		}
		conn, err := replica.acquireIfReplayed(ctx, token)
		if conn != nil {
			return conn
		}
		if err != nil && ctx.Err() == nil {
			replica.failed.Store(new(time.Now()))
		}
	}
	return nil
}

// acquireIfReplayed asks on the very connection that it gives.
// Another connection could lead to another server, or to this one after a restart.
func (r *replica) acquireIfReplayed(ctx context.Context, token Token) (*pgxpool.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, replicaTimeout)
	defer cancel()
	conn, err := r.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	var has bool
	err = conn.QueryRow(ctx, `SELECT pg_is_in_recovery() AND pg_last_wal_replay_lsn() >= $1::text::pg_lsn`,
		token.LSN.String()).Scan(&has)
	if err != nil || !has {
		conn.Release()
		return nil, err
	}
	return conn, nil
}
