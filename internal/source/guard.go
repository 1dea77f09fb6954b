package source

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
)

// A guard stands in for the slot while a shard is paused: two triggers on a leaf that note that its table was written.
//
// It fires for rows, because a statement trigger misses what is written through a parent table or by a subscription.
// Its arguments are the table and the transaction that made it, which a restored copy no longer shares.

// guardRetryLimit is how long a guard's DDL keeps trying for its brief lock.
const guardRetryLimit = time.Minute

// Guard puts a guard on each leaf of a table. A write that is open meanwhile ends first.
func (s *Shard) addGuards(ctx context.Context, table string, shape *Shape) error {
	for _, leaf := range shape.Leaves {
		err := s.retryUntilLocked(ctx, func(tx pgx.Tx) error {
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

// Guarded is what a table's guards tell of its time in the pause.
type guardReport struct {
	// Intact is set if every leaf has had its guard throughout.
	Intact bool
	// Copied is set if pg_upgrade or a restore has made the table anew, and Altered if a column has changed since.
	Copied, Altered bool
}

// inspectGuards looks at the guards of a table's present leaves.
func (s *Shard) inspectGuards(ctx context.Context, table string, shape *Shape) (guardReport, error) {
	return pg.One[guardReport](ctx, s.pool, `
		SELECT count(*) = 2 * coalesce(cardinality($1::oid[]), 0),
		       coalesce(bool_or(tgargs <> first || convert_to(t.xmin::text, 'SQL_ASCII') || '\x00'::bytea), false),
		       coalesce(bool_or(EXISTS (SELECT FROM pg_attribute a WHERE attrelid = tgrelid AND attnum > 0 AND age(a.xmin) < age(t.xmin))), false)
		FROM pg_trigger t, LATERAL (SELECT convert_to($2, getdatabaseencoding()) || '\x00'::bytea AS first) argument
		WHERE tgrelid = ANY ($1) AND tgfoid = $3::regproc AND tgenabled = 'A' AND position(first IN tgargs) = 1`,
		LeafOIDs(shape), table, pg.Ident(s.Schema.Name, "note_write"))
}

// Unguard removes every guard, and then gives the tables that they saw written. Its locks wait out the open writers.
func (s *Shard) removeGuards(ctx context.Context) (written []string, err error) {
	drops, err := pg.Column[string](ctx, s.pool, `
		SELECT string_agg(format('DROP TRIGGER IF EXISTS %I ON %s', tgname, tgrelid::regclass), '; ')
		FROM pg_trigger WHERE tgfoid = $1::regproc GROUP BY tgrelid`, pg.Ident(s.Schema.Name, "note_write"))
	if err != nil {
		return nil, err
	}
	for _, drop := range drops {
		if err := s.retryUntilLocked(ctx, func(tx pgx.Tx) error { return pg.Exec(ctx, tx, drop) }); err != nil {
			return nil, fmt.Errorf("%s: %w", drop, err)
		}
	}
	return pg.Column[string](ctx, s.own, `SELECT DISTINCT name FROM {schema}.written ORDER BY name`)
}

// briefly repeats a transaction that gives up on its lock rather than hold up the application.
func (s *Shard) retryUntilLocked(ctx context.Context, work func(pgx.Tx) error) error {
	return retry.For(ctx, guardRetryLimit, func() error {
		err := pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{BeginQuery: "BEGIN; SET LOCAL lock_timeout = " + pg.Literal(lockTimeout)}, work)
		if pg.Is(err, pg.LockNotAvailable) {
			return fmt.Errorf("%w: end the long transaction that uses the table, and try again", err)
		}
		return retry.Stop(err)
	})
}
