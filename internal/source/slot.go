package source

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/schema"
)

// Slot is the state of the shard's replication slot.
type Slot struct {
	Exists bool
	// Lost is set once Postgres has invalidated it.
	Lost bool
	// Reader is the process id of its walsender, or 0.
	Reader    int32
	Confirmed schema.LSN
	// Retained is the WAL that the slot keeps on disk, and Behind the part not yet acknowledged, in bytes.
	Retained, Behind int64
}

// IsBeingCreated tells whether the slot has no position yet. Reader is then the process that is creating it.
func (s Slot) IsBeingCreated() bool { return s.Reader != 0 && s.Confirmed == 0 }

// ReadSlot returns the zero Slot if there is none.
func (s *Shard) ReadSlot(ctx context.Context) (Slot, error) {
	slot, err := pg.One[Slot](ctx, s.pool, `
		SELECT true,
		       coalesce(wal_status = 'lost', false) OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL
		           OR coalesce((to_jsonb(s) ->> 'conflicting')::boolean, false),
		       coalesce(active_pid, 0), coalesce(confirmed_flush_lsn - '0/0', 0)::bigint,
		       coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint,
		       coalesce(pg_current_wal_lsn() - confirmed_flush_lsn, 0)::bigint
		FROM pg_replication_slots s WHERE slot_name = $1 AND database = current_database()`, s.Slot)
	return slot, pg.IgnoreNoRows(err)
}

// inspectRoomForSlot sets Fatal if the shard's slot could not be made. Capture starts an era before it makes a slot, so
// it would otherwise start one with every attempt.
func (s *Shard) inspectRoomForSlot(ctx context.Context, i *Integrity) error {
	// A slot's name is unique on the whole server. A physical slot has no database.
	server, err := pg.One[struct {
		Taken, Full bool
		Database    string
	}](ctx, s.pool, `
		SELECT count(*) FILTER (WHERE slot_name = $1 AND database IS DISTINCT FROM current_database()) > 0,
		       count(*) FILTER (WHERE slot_name = $1) = 0 AND count(*) >= current_setting('max_replication_slots')::int,
		       coalesce(min(quote_ident(database)) FILTER (WHERE slot_name = $1), '')
		FROM pg_replication_slots`, s.Slot)
	failed, drop := precondition.SlotRoom.Failed, "SELECT pg_drop_replication_slot("+pg.Literal(s.Slot)+")"
	switch {
	case err != nil:
	case server.Taken && server.Database == "":
		i.Fatal = failed("a physical replication slot has the name "+s.Slot, "if no standby needs it, run %s", drop)
	case server.Taken:
		i.Fatal = failed("replication slot "+s.Slot+" belongs to database "+server.Database+" of the same server",
			"if that is still the shard, correct the URL; otherwise, unless another pipeline reads it, "+
				"connect to %s and run %s", server.Database, drop)
	case server.Full && !i.paused:
		i.Fatal = failed("it has no free replication slot",
			"raise max_replication_slots and restart Postgres, or drop an unused slot")
	}
	return err
}

// ServerVersion is server_version_num.
func (s *Shard) ServerVersion(ctx context.Context) (version int, err error) {
	return pg.Value[int](ctx, s.pool, `SELECT current_setting('server_version_num')::int`)
}

// The server versions that change what the pipeline does.
const (
	OldestSupported       = 140000
	failoverSlotsSince    = 170000
	generatedColumnsSince = 180000
)

// CreateSlotSQL creates the slot. The statement waits for the transactions that are open when it starts.
func (s *Shard) CreateSlotSQL(serverVersion int) string {
	failover := ""
	if serverVersion >= failoverSlotsSince {
		failover = ", failover => true"
	}
	return fmt.Sprintf("SELECT pg_create_logical_replication_slot(%s, 'pgoutput'%s)", pg.Literal(s.Slot), failover)
}

// DropSlotSQL ends the slot's reader and drops it, and does nothing if there is none.
func (s *Shard) DropSlotSQL() string {
	ours := " FROM pg_replication_slots WHERE slot_name = " + pg.Literal(s.Slot) + " AND database = current_database()"
	return "SELECT pg_terminate_backend(active_pid, 1000)" + ours +
		" AND active;\nSELECT pg_drop_replication_slot(slot_name)" + ours
}

// DropSlot runs DropSlotSQL.
func (s *Shard) DropSlot(ctx context.Context) error { return pg.Exec(ctx, s.pool, s.DropSlotSQL()) }

// ReplaceSlot drops the slot, if there is one, and creates it again. Give it no deadline, since it waits for the
// transactions that are open.
func (s *Shard) ReplaceSlot(ctx context.Context) (Slot, error) {
	version, err := s.ServerVersion(ctx)
	if err != nil {
		return Slot{}, err
	}
	for _, sql := range []string{s.DropSlotSQL(), s.CreateSlotSQL(version)} {
		if _, err := s.pool.Exec(ctx, sql); err != nil {
			return Slot{}, fmt.Errorf("make a new replication slot: %w", err)
		}
	}
	if err := pg.Exec(ctx, s.own, `UPDATE {schema}.state SET given_up_wal = 0`); ignoreUnmigrated(err) != nil {
		return Slot{}, err
	}
	return s.ReadSlot(ctx)
}
