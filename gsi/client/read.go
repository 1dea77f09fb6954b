package client

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/schema/placement"
)

const (
	// A replica that does not answer in replicaTimeout is not tried again for replicaBackoff.
	replicaTimeout = 500 * time.Millisecond
	replicaBackoff = 2 * time.Second
)

type replica struct {
	*pgxpool.Pool
	failed atomic.Pointer[time.Time]
}

// Read runs queries for a shard key on a replica that has replayed the token's write, or else on the primary.
// The token is from a write to that key. With a zero one, any replica will do.
func (r *Router) Read(ctx context.Context, key string, after Token, work func(*pgx.Conn) error) error {
	known, owner, err := r.route(key)
	if err != nil {
		return err
	}
	if unit, moving := known.Unit(key); after == (Token{}) {
		owner, _ = known.ReadOwner(key)
	} else if moving && after.Shard == unit.To && owner != unit.To {
		// The write followed a cutover that this router has yet to hear of, or one that has been rolled back.
		if owns, err := r.owns(ctx, known, unit.To, key); err != nil {
			return err
		} else if owns {
			owner = unit.To
		}
	}
	return r.ReadShard(ctx, owner, after, work)
}

// ReadShard is Read on a shard by its name, such as a Match's. It needs no placement, so it reaches local rows.
func (r *Router) ReadShard(ctx context.Context, name string, after Token, work func(*pgx.Conn) error) error {
	shard, err := r.shard(name)
	if err != nil {
		return err
	}
	var conn *pgxpool.Conn
	// After a move, the token's LSN says nothing of the new owner's replicas.
	if after.Shard == name || after == (Token{}) {
		conn = shard.replicaWith(ctx, after)
	}
	if conn == nil {
		if conn, err = shard.primary.Acquire(ctx); err != nil {
			return err
		}
	}
	defer conn.Release()
	return work(conn.Conn())
}

// owns asks a shard's primary whether the key is its own now.
func (r *Router) owns(ctx context.Context, known *routing, name, key string) (bool, error) {
	shard, err := r.shard(name)
	if err == nil && known.ownerCheck != "" {
		_, err = shard.primary.Exec(ctx, known.ownerCheck, key)
	}
	if _, refused := placement.AsNotOwner(err); refused {
		return false, nil
	}
	return err == nil, err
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
