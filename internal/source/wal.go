package source

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/schema"
)

// WALEnd is the present end of a shard's WAL, with the era and beat that say which history it belongs to.
type WALEnd struct {
	Era  uint64
	Beat int64
	// LSN is past every transaction that has committed, flushed or not.
	LSN schema.LSN
	// Streaming is set while capture reads the slot. Capture checks the era before it starts to, so Era is then
	// reliable.
	HasSlot, Streaming bool
	// Started is when the server last started, by this process's clock.
	Started time.Time
}

// WALEnd reads the end of the WAL. Unlike Barrier, it writes nothing.
func (s *Shard) WALEnd(ctx context.Context) (end WALEnd, err error) {
	var uptime float64
	err = s.pool.QueryRow(ctx, s.Schema.SQL(`
		SELECT era, beat, (pg_current_wal_insert_lsn() - '0/0')::bigint, active IS NOT NULL, active IS TRUE,
		       extract(epoch FROM now() - pg_postmaster_start_time())::float8
		FROM {schema}.state
		LEFT JOIN pg_replication_slots ON slot_name = $1 AND database = current_database()`), s.Slot).
		Scan(&end.Era, &end.Beat, &end.LSN, &end.HasSlot, &end.Streaming, &uptime)
	end.Started = time.Now().Add(-time.Duration(uptime * float64(time.Second)))
	return end, err
}

// Follows tells whether the shard's history includes a point that was published before the end was read. It may not
// after a failover or a restore that capture has yet to notice. The shard then reuses LSNs, so comparing them proves
// nothing. A server that has started since the point's last heartbeat may be a recent disk copy, which only capture can
// tell.
func (t WALEnd) Follows(era uint64, beat int64, lsn schema.LSN, heartbeat time.Time) bool {
	return t.Era == era && heartbeat.After(t.Started) && (t.Streaming || t.HasSlot && t.Beat >= beat && t.LSN >= lsn)
}
