package source

import (
	"context"

	"github.com/shardstream/shardstream/internal/pg"
)

// ReaderLockKeySQL is the arguments of the advisory lock that makes a process the shard's only reader.
func (s *Shard) ReaderLockKeySQL() string {
	return pg.Literal(pg.Ident(s.Schema.Name, "state")) + "::regclass::oid::int, 0"
}

// IsReaderLockFree tells whether no process reads the shard. It shares the lock for the length of one statement, which
// is far cheaper than reading pg_locks.
func (s *Shard) IsReaderLockFree(ctx context.Context) (bool, error) {
	return pg.Value[bool](ctx, s.pool, "SELECT pg_try_advisory_xact_lock_shared("+s.ReaderLockKeySQL()+")")
}
