package source

import (
	"cmp"
	"context"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
)

const givenUpMigration = `
-- The WAL that the slot kept when capture gave it up, until there is a new slot, and the transaction that noted so.
ALTER TABLE {schema}.state ADD given_up_wal bigint NOT NULL DEFAULT 0, ADD given_up_by xid8;
`

// defaultWALLimit applies if neither the file nor the server sets one.
const defaultWALLimit = 16 << 30

// RetainedWAL is what the shard's slot keeps on disk, in bytes. The pipeline has no other slot there, also in a move.
type RetainedWAL struct {
	Bytes int64
	// Cap is the server's max_slot_wal_keep_size, or negative if it has none.
	Cap int64
	// Limit is where capture gives the slot up. Postgres enforces Cap only at a checkpoint, so that is the default.
	Limit int64
}

// RetainedWAL needs no setup.
func (s *Shard) RetainedWAL(ctx context.Context, cfg *config.Config) (wal RetainedWAL, err error) {
	err = s.pool.QueryRow(ctx, `
		SELECT coalesce((SELECT pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots
		                 WHERE slot_name = $1 AND database = current_database()), 0)::bigint,
		       pg_size_bytes(current_setting('max_slot_wal_keep_size'))`, s.Slot).Scan(&wal.Bytes, &wal.Cap)
	wal.Limit = cmp.Or(int64(cfg.WAL.MaxRetained), max(0, wal.Cap), defaultWALLimit)
	return wal, err
}

// Uncapped is the failure of a server that has no max_slot_wal_keep_size, unless the file accepts that.
func (w RetainedWAL) Uncapped(cfg *config.Config) (found precondition.Failures) {
	found.Add(precondition.WALCapped, w.Cap < 0 && !cfg.WAL.AllowUncapped,
		"its server has no max_slot_wal_keep_size, so a stopped pipeline would keep WAL until the disk is full",
		"run ALTER SYSTEM SET max_slot_wal_keep_size = '50GB', or what the disk can spare, and "+
			"SELECT pg_reload_conf(); or accept the risk with wal: {allow_uncapped: true}")
	return found
}

// GiveUpSlot ends the slot's reader and drops it, provided that it is still over the limit: another process may have
// replaced it meanwhile.
//
// Even a slot that keeps up trails by the 15 s or more between Postgres's notes of running transactions, and a new one
// would trail as far. So it stays while it has acknowledged all but the limit, and keeps only WAL that the server needs
// anyway, to recover from its last checkpoint.
func (s *Shard) GiveUpSlot(ctx context.Context, wal RetainedWAL) (dropped bool, err error) {
	over := fmt.Sprintf(` FROM pg_replication_slots WHERE slot_name = %s AND database = current_database()
		AND pg_current_wal_lsn() - restart_lsn > %d
		AND (pg_current_wal_lsn() - coalesce(confirmed_flush_lsn, restart_lsn) > %[2]d
		     OR restart_lsn < (SELECT redo_lsn FROM pg_control_checkpoint()))`, pg.Literal(s.Slot), wal.Limit)
	// The note is made first, so that the session which this ends finds it. A full or read-only server may refuse it.
	noting, cancel := context.WithTimeout(ctx, mirrorTimeout)
	defer cancel()
	_ = pg.Exec(noting, s.own, `UPDATE {schema}.state SET given_up_wal = $1, given_up_by = pg_current_xact_id()
		WHERE EXISTS (SELECT`+over+`)`, wal.Bytes)
	tag, err := s.pool.Exec(ctx, `SELECT pg_terminate_backend(active_pid, 5000)`+over+` AND active;
		SELECT pg_drop_replication_slot(slot_name)`+over)
	if pg.Is(err, slotMissing) {
		return true, nil // it was still being created, and has gone with its creator
	}
	return tag.RowsAffected() > 0, err
}

// slotMissing is the SQLSTATE undefined_object.
const slotMissing = "42704"

// GivenUpWAL is what the last slot kept, if capture has given it up and has made no other since. Otherwise it is 0.
func (s *Shard) GivenUpWAL(ctx context.Context) (int64, error) {
	bytes, err := pg.Value[int64](ctx, s.own, `SELECT given_up_wal FROM {schema}.state`)
	return bytes, ignoreUnmigrated(err)
}

// RequireOldWritersEnded fails while a transaction is open that had written before the slot was given up. A new slot
// would wait for it, keep all WAL meanwhile, and be given up in turn.
func (s *Shard) RequireOldWritersEnded(ctx context.Context) error {
	xid, err := pg.Value[uint32](ctx, s.own,
		`SELECT given_up_by::xid FROM {schema}.state WHERE given_up_by IS NOT NULL`)
	if err != nil {
		return pg.IgnoreNoRows(err)
	}
	writer, err := pg.WriterBefore(ctx, s.pool, xid)
	if writer == nil {
		return err
	}
	return precondition.WALLimit.Failed("a new replication slot has to wait for "+writer.String(), "%s", writer.Fix())
}

// SlotGivenUp is the failure of a shard whose GivenUpWAL is not 0.
func SlotGivenUp(bytes int64) precondition.Failure {
	return precondition.WALLimit.Failed(
		"capture gave up its replication slot, which kept "+humanize.IBytes(uint64(bytes))+" of WAL",
		"remove what keeps capture from publishing, and it makes a new slot and backfills; "+
			"if the disk has room for more, raise wal.max_retained")
}
