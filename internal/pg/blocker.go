package pg

import (
	"context"
	"fmt"
	"time"
)

// Blocker is a transaction that holds a lock which the pipeline needs. It may be in any database of the server.
type Blocker struct {
	// PID is 0 for a prepared transaction, which has a Name instead.
	PID                         int32
	Name                        string
	Database, Role, Application string
	// Age is 0 if the pipeline's role may not see it.
	Age time.Duration
}

// IsPrepared tells whether no session runs the transaction, so that it may never end by itself.
func (b *Blocker) IsPrepared() bool { return b.PID == 0 }

// String names the transaction. It leaves out the statement, which could hold a row's values.
func (b *Blocker) String() string {
	name := fmt.Sprintf("the transaction of process %d (", b.PID)
	if b.IsPrepared() {
		name = fmt.Sprintf("prepared transaction %s (", Literal(b.Name))
	}
	name += fmt.Sprintf("database %s, role %s", b.Database, b.Role)
	if b.Application != "" {
		name += fmt.Sprintf(", application %q", b.Application)
	}
	if b.Age >= time.Second {
		name += fmt.Sprintf(", open for %s", b.Age.Round(time.Second))
	}
	return name + ")"
}

// Fix says how to end the transaction.
func (b *Blocker) Fix() string {
	if b.IsPrepared() {
		return fmt.Sprintf("in database %s, run COMMIT PREPARED %s or ROLLBACK PREPARED %[2]s",
			b.Database, Literal(b.Name))
	}
	return fmt.Sprintf("let it end, or run SELECT pg_terminate_backend(%d)", b.PID)
}

// blocksSQL is true of a lock, held, for which another, wanted, has been waiting for more than a moment.
const blocksSQL = `
	NOT wanted.granted AND wanted.waitstart < now() - interval '1 second'
	AND (wanted.locktype, wanted.database, wanted.relation, wanted.page, wanted.tuple, wanted.virtualxid,
	     wanted.transactionid::text, wanted.classid, wanted.objid) IS NOT DISTINCT FROM
	    (held.locktype, held.database, held.relation, held.page, held.tuple, held.virtualxid,
	     held.transactionid::text, held.classid, held.objid)
	AND wanted.pid IS DISTINCT FROM held.pid AND cardinality(pg_blocking_pids(wanted.pid)) > 0`

// BlockerOfProcess returns the transaction that a server process is waiting for, or nil.
func BlockerOfProcess(ctx context.Context, db Querier, pid int32) (*Blocker, error) {
	return findBlocker(ctx, db, `EXISTS (SELECT FROM locks wanted WHERE wanted.pid = $1 AND `+blocksSQL+`)`, pid)
}

// BlockerOfPipeline returns a transaction that one of the pipeline's sessions in this database is waiting for, or nil.
func BlockerOfPipeline(ctx context.Context, db Querier) (*Blocker, error) {
	return findBlocker(ctx, db, `EXISTS (
		SELECT FROM locks wanted JOIN pg_stat_activity waiter USING (pid)
		WHERE waiter.datname = current_database() AND waiter.usename = session_user
		  AND waiter.application_name = current_setting('application_name') AND `+blocksSQL+`)`)
}

// BlockerOfReads returns a transaction that keeps others from reading one of the tables, or nil. It may have locked the
// table, or be what such a lock is queued behind.
func BlockerOfReads(ctx context.Context, db Querier, tables []uint32) (*Blocker, error) {
	return findBlocker(ctx, db, `(held.database, held.relation) IN (
		SELECT database, relation FROM locks WHERE mode = 'AccessExclusiveLock' AND relation = ANY ($1)
		  AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`, tables)
}

// WriterBefore returns an open transaction whose ID is older than a recent one, or nil.
func WriterBefore(ctx context.Context, db Querier, xid uint32) (*Blocker, error) {
	return findBlocker(ctx, db, `held.mode = 'ExclusiveLock' AND age(held.transactionid) > age($1::xid)`, xid)
}

// findBlocker returns the oldest transaction with a lock, held, that meets a condition. It prefers one that is not
// waiting itself.
func findBlocker(ctx context.Context, db Querier, condition string, args ...any) (*Blocker, error) {
	found, err := One[Blocker](ctx, db, `
		WITH locks AS MATERIALIZED (SELECT * FROM pg_locks)
		SELECT coalesce(held.pid, 0), coalesce(gid, ''), coalesce(p.database, datname, '')::text,
		       coalesce(p.owner, usename, '')::text, coalesce(application_name, ''),
		       coalesce(now() - coalesce(prepared, xact_start), '0') AS age
		FROM locks held LEFT JOIN pg_stat_activity USING (pid)
		LEFT JOIN (locks own JOIN pg_prepared_xacts p ON p.transaction = own.transactionid AND own.pid IS NULL)
			ON held.pid IS NULL AND own.virtualtransaction = held.virtualtransaction
		WHERE held.granted AND (held.pid IS NOT NULL OR gid IS NOT NULL) AND `+condition+`
		ORDER BY cardinality(pg_blocking_pids(coalesce(held.pid, 0))) > 0, age DESC LIMIT 1`, args...)
	if err != nil {
		return nil, IgnoreNoRows(err)
	}
	return &found, nil
}
