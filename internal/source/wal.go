package source

import (
	"context"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// WALEnd is the end of a shard's history.
type WALEnd struct {
	Era  uint64
	Beat int64
	// LSN is past every transaction that has committed, flushed or not.
	LSN schema.LSN
	// Streaming is set while the slot is read. Capture settles the era first, so Era is then the true one.
	HasSlot, Streaming bool
}

// WALEnd writes nothing.
func (s *Shard) WALEnd(ctx context.Context) (WALEnd, error) {
	return pg.One[WALEnd](ctx, s.own, `
		SELECT era, beat, (pg_current_wal_insert_lsn() - '0/0')::bigint, active IS NOT NULL, active IS TRUE
		FROM {schema}.state LEFT JOIN pg_replication_slots ON slot_name = $1`, s.Slot)
}

// Follows tells whether the shard's history holds a point that was published before the end was read.
// After a failover or a restore that capture has yet to notice, it may not, and LSNs are then used twice.
func (t WALEnd) Follows(era uint64, beat int64, lsn schema.LSN) bool {
	return t.Era == era && (t.Streaming || t.HasSlot && t.Beat >= beat && t.LSN >= lsn)
}
