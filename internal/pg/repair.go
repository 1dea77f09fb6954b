package pg

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardstream/shardstream/internal/lists"
)

// ErrRestoring means that what a schema lacks may be about to arrive.
var ErrRestoring = errors.New("the database is being restored: wait for that to end")

// Keyed tells which of some tables exist and have a primary key. The names are quoted and qualified.
// A restore adds the keys last, so a table that it is still loading has none.
func Keyed(ctx context.Context, db Querier, tables []string) (map[string]bool, error) {
	keyed, err := Column[string](ctx, db, `SELECT name FROM unnest($1::text[]) name
		WHERE EXISTS (SELECT FROM pg_index WHERE indrelid = to_regclass(name) AND indisprimary OFFSET 0)`, tables)
	return lists.Set(keyed), err
}

// RequireIntact gives an error that wraps ErrNotSetUp, unless the schema has its format and these tables, with keys.
func (s Schema) RequireIntact(ctx context.Context, db Querier, tables ...string) error {
	intact, err := Value[bool](ctx, s.On(db), `SELECT EXISTS (SELECT FROM {schema}.format) AND bool_and(EXISTS (
		SELECT FROM pg_index WHERE indrelid = to_regclass(name) AND indisprimary OFFSET 0))
		FROM unnest($1::text[]) name`,
		lists.Map(tables, func(table string) string { return Ident(s.Name, table) }))
	if err == nil && !intact {
		return fmt.Errorf("tables of schema %s have been emptied or dropped: %w", s.Name, ErrNotSetUp)
	}
	return NotSetUp(err)
}

// PlanRepair is Plan for a schema whose content can all be derived again. Unless it is intact, the SQL removes what is
// left in it, and starts from nothing.
func (s Schema) PlanRepair(ctx context.Context, db Querier, tables ...string) (string, error) {
	switch err := s.RequireIntact(ctx, db, tables...); {
	case err == nil:
		return s.Plan(ctx, db)
	case !errors.Is(err, ErrNotSetUp):
		return "", err
	}
	if err := s.RequireNoRestore(ctx, db); err != nil {
		return "", err
	}
	remains, err := Value[string](ctx, db, `SELECT coalesce(string_agg(statement || E';\n', ''), '') FROM (
		SELECT format('DROP TABLE IF EXISTS %s.%I CASCADE', $1::text, relname)
		FROM pg_class WHERE relnamespace = to_regnamespace($1) AND relkind = 'r'
		UNION ALL SELECT format('DROP FUNCTION IF EXISTS %s.%I CASCADE', $1::text, proname)
		FROM pg_proc WHERE pronamespace = to_regnamespace($1)) remains(statement)`, Ident(s.Name))
	if err != nil || remains != "" {
		return remains + s.upgradeSQL(0), err
	}
	return s.Plan(ctx, db)
}

// RequireNoRestore gives ErrRestoring while pg_restore is connected to the database, or any session is loading or
// indexing a table of the schema, as psql does with a dump. While the schema has no keys yet, the tables of the
// pipelines' other schemas count too. A restore builds no index concurrently. The locks are visible to every role.
func (s Schema) RequireNoRestore(ctx context.Context, db Querier) error {
	restoring, err := Value[bool](ctx, db, `SELECT EXISTS (
		SELECT FROM pg_stat_activity a WHERE datname = current_database() AND (application_name = 'pg_restore'
			OR pid IN (SELECT pid FROM pg_stat_progress_copy UNION ALL SELECT pid FROM pg_stat_progress_create_index)
			AND EXISTS (SELECT FROM pg_locks l JOIN pg_class c ON c.oid = l.relation, pg_namespace own
				WHERE l.pid = a.pid AND mode NOT IN ('AccessShareLock', 'ShareUpdateExclusiveLock') AND relkind = 'r'
				AND own.nspname = $1 AND (c.relnamespace = own.oid
					OR starts_with(c.relnamespace::regnamespace::text, 'shardstream__')
					AND NOT EXISTS (SELECT FROM pg_constraint WHERE connamespace = own.oid AND contype = 'p')))))`,
		s.Name)
	if restoring {
		return ErrRestoring
	}
	return err
}
