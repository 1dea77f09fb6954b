//go:build long

package chaos_test

import "time"

// maxRetained is far above the WAL that a run's own writes leave behind a slot.
const maxRetained = "128MiB"

// overfillWAL keeps capture from Kafka while a shard's WAL grows, until capture has given up the slot.
func (w *world) overfillWAL(s *shard) {
	ctx, cancel := withTimeout()
	defer cancel()
	defer w.toKafka.Restore()
	for {
		w.toKafka.Refuse() // Kafka's own lane may lift it
		w.must(s.Server.Exec(ctx, `SELECT pg_logical_emit_message(false, 'filler', ''), pg_switch_wal()
			FROM pg_replication_slots WHERE slot_type = 'logical'
			AND pg_current_wal_lsn() - confirmed_flush_lsn < pg_size_bytes('160MB')`))
		w.must(s.Server.Exec(ctx, `CHECKPOINT`))
		hasSlot := s.Server.Exec(ctx,
			`SELECT 1 / count(*) FROM pg_replication_slots WHERE slot_type = 'logical'`) == nil
		if !hasSlot || ctx.Err() != nil {
			w.must(ctx.Err())
			return
		}
		time.Sleep(200 * time.Millisecond)
	}
}
