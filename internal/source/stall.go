package source

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/retry"
)

// StallLimit is how long a part of the pipeline may make no progress, for a known cause, before that is a problem.
const StallLimit = 15 * time.Second

// Diagnosis is what the server shows of a capture that may have stalled.
type Diagnosis struct {
	// HasReader is set if some process is the shard's reader, and Decoding if its walsender is busy at this instant.
	HasReader, Decoding bool
	// Slot says why the slot cannot be read at all. Waits lists what else capture may be waiting for.
	Slot, Waits precondition.Failures
}

// slotUse is what diagnosisSQL finds.
type slotUse struct {
	HasReader, Decoding bool
	// Holder describes the process that has the slot, if that is not the shard's reader.
	Holder string
	// Standbys lists the slots in synchronized_standby_slots that hold the walsender back.
	Standbys string
	// Unconfirmed is set if a commit is waiting for a synchronous standby.
	Unconfirmed bool
}

// diagnosisSQL takes the table whose OID is the key of the reader's lock, and the slot's name.
const diagnosisSQL = `
WITH reader AS (
	SELECT pid FROM pg_locks
	WHERE locktype = 'advisory' AND granted AND classid = $1::text::regclass AND objid = 0 AND objsubid = 2
	  AND mode = 'ExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())),
slot AS (
	SELECT a.*, to_jsonb(s) ->> 'failover' = 'true' AS failover, pid IN (TABLE reader) AS ours
	FROM pg_replication_slots s JOIN pg_stat_activity a ON pid = active_pid
	WHERE slot_name = $2 AND database = current_database() AND confirmed_flush_lsn IS NOT NULL)
SELECT EXISTS (TABLE reader),
	EXISTS (SELECT FROM slot WHERE ours AND state = 'active' AND coalesce(wait_event_type, 'IO') IN ('IO', 'LWLock')),
	coalesce((SELECT concat_ws(', ', 'role ' || usename, 'application "' || nullif(application_name, '') || '"',
	                           'from ' || host(client_addr)) FROM slot WHERE NOT ours), ''),
	coalesce((SELECT string_agg(btrim(name, ' "'), ', ')
	          FROM slot, unnest(string_to_array(current_setting('synchronized_standby_slots', true), ',')) name
	          LEFT JOIN pg_replication_slots standby ON slot_name = btrim(name, ' "')
	          WHERE slot.failover AND (standby.active IS NOT true
	              OR wait_event = 'WaitForStandbyConfirmation' AND restart_lsn < pg_current_wal_flush_lsn())), ''),
	EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')`

// Diagnose looks for the cause of a stall. It reads the server's whole table of locks, so a caller should first have
// reason to suspect one.
func (s *Shard) Diagnose(ctx context.Context, slot Slot) (Diagnosis, error) {
	use, err := pg.One[slotUse](ctx, s.pool, diagnosisSQL, pg.Ident(s.Schema.Name, "state"), s.Slot)
	if err != nil {
		return Diagnosis{}, err
	}
	d := Diagnosis{HasReader: use.HasReader, Decoding: use.Decoding}
	if slot.IsBeingCreated() {
		blocker, err := pg.BlockerOfProcess(ctx, s.pool, slot.Reader)
		if blocker != nil {
			d.Slot = append(d.Slot, slotBlockedBy(blocker))
		}
		return d, err
	}
	d.Slot.Add(precondition.SlotFree, use.Holder != "" && slot.Reader != 0,
		fmt.Sprintf("another program holds its replication slot, as process %d (%s)", slot.Reader, use.Holder),
		"stop that program, and give it a slot of its own")
	d.Waits.Add(precondition.StandbysConfirm, use.Standbys != "",
		"its walsender waits for the standby of slot "+use.Standbys,
		"bring that standby back, or take it out of synchronized_standby_slots")
	blocker, err := pg.BlockerOfPipeline(ctx, s.pool)
	if blocker != nil {
		d.Waits = append(d.Waits, LockedBy(blocker))
	}
	d.Waits.Add(precondition.StandbysConfirm, use.Unconfirmed && !use.Decoding,
		"commits wait for a synchronous standby", "bring it back, or take it out of synchronous_standby_names")
	return d, err
}

// ErrWaiting starts the error of a backfill that nothing is wrong with, but that has long been kept from reading.
var ErrWaiting = errors.New("no row could be read for a while")

// HasFailed tells whether the backfill's last attempt failed, other than by having to wait.
func (b Backfill) HasFailed() bool {
	return b.Error != "" && !strings.HasPrefix(b.Error, ErrWaiting.Error())
}

// LockedBy is the failure of work that waits for another transaction's lock.
func LockedBy(blocker *pg.Blocker) precondition.Failure {
	return precondition.NoLongLocks.Failed("it waits for a lock of "+blocker.String(), "%s", blocker.Fix())
}

func slotBlockedBy(blocker *pg.Blocker) precondition.Failure {
	return precondition.SlotCreation.Failed("its replication slot cannot be created before the end of "+
		blocker.String(), "%s", blocker.Fix())
}

// WatchSlotCreation runs a command's work, which may create the slot, and logs each transaction that the creation waits
// for. It ends the wait for a prepared one after StallLimit, and then returns that as the error.
func (s *Shard) WatchSlotCreation(ctx context.Context, log zerolog.Logger, work func() error) error {
	watching, stop := context.WithCancel(ctx)
	abandoned := make(chan error, 1)
	go func() { abandoned <- s.watchSlot(watching, log) }()
	err := work()
	stop()
	if cause := <-abandoned; err != nil && cause != nil {
		return cause
	}
	return err
}

// watchSlot returns nil unless it has cancelled the creation. It ignores errors, which the creation meets too.
func (s *Shard) watchSlot(ctx context.Context, log zerolog.Logger) (cause error) {
	var last pg.Blocker
	for since := time.Now(); retry.Sleep(ctx, time.Second) == nil; {
		slot, _ := s.ReadSlot(ctx)
		blocker, _ := pg.BlockerOfProcess(ctx, s.pool, slot.Reader)
		switch {
		case blocker == nil || !slot.IsBeingCreated():
		case blocker.PID != last.PID || blocker.Name != last.Name:
			last, since = *blocker, time.Now()
			log.Warn().Str("shard", s.Name).Msg(slotBlockedBy(blocker).Error())
		case blocker.IsPrepared() && time.Since(since) > StallLimit:
			cause = slotBlockedBy(blocker)
			_ = pg.Exec(ctx, s.pool, `SELECT pg_cancel_backend($1)`, slot.Reader) // the next round tries again
		}
	}
	return cause
}
