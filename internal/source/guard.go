package source

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
)

// While a shard is paused its slot may be lost, as in pg_upgrade. A guard records which tables are written meanwhile,
// so that only those need a backfill. It is a pair of triggers on a leaf, one for rows and one for TRUNCATE.
//
// The first fires for each row, because a statement trigger misses writes through a parent table or by a subscription.
// The triggers' arguments are the table's name and the ID of the transaction that created them. In a restored copy that
// ID no longer equals the trigger's xmin, which is how a copy is recognised.

// guardRetryLimit is how long the DDL for a guard keeps trying to get its lock.
const guardRetryLimit = time.Minute

// addGuards puts a guard on each leaf of a table. Its lock waits for open writers, so every later write fires the
// guard.
func (s *Shard) addGuards(ctx context.Context, table string, shape *Shape) error {
	for _, leaf := range shape.Leaves {
		err := s.retryUntilLocked(ctx, func(tx pgx.Tx) error {
			if err := s.awaitUsers(ctx, tx, leaf.Name, false); err != nil {
				return err
			}
			xid, err := pg.Value[string](ctx, tx, `SELECT pg_current_xact_id()::xid::text`)
			if err != nil {
				return err
			}
			return pg.Exec(ctx, tx, fmt.Sprintf(`
				CREATE OR REPLACE TRIGGER %[1]s AFTER INSERT OR UPDATE OR DELETE ON %[3]s
					FOR EACH ROW EXECUTE FUNCTION %[4]s(%[5]s, %[6]s);
				CREATE OR REPLACE TRIGGER %[2]s AFTER TRUNCATE ON %[3]s EXECUTE FUNCTION %[4]s(%[5]s, %[6]s);
				ALTER TABLE %[3]s ENABLE ALWAYS TRIGGER %[1]s, ENABLE ALWAYS TRIGGER %[2]s`,
				pg.Ident(s.Schema.Name+"_paused"), pg.Ident(s.Schema.Name+"_paused_truncate"), leaf.Name,
				pg.Ident(s.Schema.Name, "note_write"), pg.Literal(table), pg.Literal(xid)))
		})
		if err != nil {
			return fmt.Errorf("put triggers on %s: %w", leaf.Name, err)
		}
	}
	return nil
}

// guardReport is what a table's guards show of what happened to it during a pause.
type guardReport struct {
	// Intact is set if every leaf still has its guard enabled.
	Intact bool
	// Copied is set if pg_upgrade or a restore has recreated the table. Altered is set if a column changed after the
	// guard was created or recreated.
	Copied, Altered bool
}

// inspectGuards reads the guards on the leaves that a table has now.
func (s *Shard) inspectGuards(ctx context.Context, table string, shape *Shape) (guardReport, error) {
	return pg.One[guardReport](ctx, s.pool, `
		SELECT count(*) = 2 * coalesce(cardinality($1::oid[]), 0),
		       coalesce(bool_or(tgargs <> first || convert_to(t.xmin::text, 'SQL_ASCII') || '\x00'::bytea), false),
		       coalesce(bool_or(EXISTS (SELECT FROM pg_attribute a
		           WHERE attrelid = tgrelid AND attnum > 0 AND age(a.xmin) < age(t.xmin))), false)
		FROM pg_trigger t, LATERAL (SELECT convert_to($2, getdatabaseencoding()) || '\x00'::bytea AS first) argument
		WHERE tgrelid = ANY ($1) AND tgfoid = $3::regproc AND tgenabled = 'A' AND position(first IN tgargs) = 1`,
		LeafOIDs(shape), table, pg.Ident(s.Schema.Name, "note_write"))
}

// removeGuards drops every guard, and then returns the tables that were written. Dropping a trigger waits for open
// writers, so the list is final.
func (s *Shard) removeGuards(ctx context.Context) (written []string, err error) {
	drops, err := pg.All[struct{ Leaf, SQL string }](ctx, s.pool, `
		SELECT tgrelid::regclass::text,
		       string_agg(format('DROP TRIGGER IF EXISTS %I ON %s', tgname, tgrelid::regclass), '; ')
		FROM pg_trigger WHERE tgfoid = $1::regproc GROUP BY tgrelid`, pg.Ident(s.Schema.Name, "note_write"))
	if err != nil {
		return nil, err
	}
	for _, drop := range drops {
		err := s.retryUntilLocked(ctx, func(tx pgx.Tx) error {
			if err := s.awaitUsers(ctx, tx, drop.Leaf, true); err != nil {
				return err
			}
			return pg.Exec(ctx, tx, drop.SQL)
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", drop.SQL, err)
		}
	}
	return pg.Column[string](ctx, s.own, `SELECT DISTINCT name FROM {schema}.written ORDER BY name`)
}

// retryUntilLocked runs a transaction under lockTimeout, and retries it when it does not get a lock. Simply waiting for
// the lock would make the application's queries queue behind it.
func (s *Shard) retryUntilLocked(ctx context.Context, work func(pgx.Tx) error) error {
	return retryLocks(ctx, func() error {
		return pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{
			BeginQuery: "BEGIN; SET LOCAL lock_timeout = " + pg.Literal(lockTimeout),
		}, work)
	})
}

// execAll runs statements that have their own lock timeouts, and retries each until it gets its locks.
func (s *Shard) execAll(ctx context.Context, statements []string) error {
	for _, sql := range statements {
		if err := retryLocks(ctx, func() error { return pg.Exec(ctx, s.pool, sql) }); err != nil {
			return err
		}
	}
	return nil
}

func retryLocks(ctx context.Context, attempt func() error) error {
	return retry.For(ctx, guardRetryLimit, func() error {
		err := attempt()
		if pg.Is(err, pg.LockNotAvailable) {
			return fmt.Errorf("%w: end the long transaction that uses the table, and try again", err)
		}
		return retry.Stop(err)
	})
}

// awaitUsers runs awaitUsersSQL, unless the shard's schema is too old to have its function.
func (s *Shard) awaitUsers(ctx context.Context, tx pgx.Tx, table string, readers bool) error {
	call := "EXECUTE " + pg.Literal(s.awaitUsersSQL(table, readers))
	return pg.Exec(ctx, tx, unless("undefined_function", call))
}
