// Package control reads and writes the control database, which holds the placement's history, the state of moves and
// the settings that setup has applied. Nothing in the data path waits for it. The shards keep copies, which stand in
// for it while it is down, and outrank it after a restore. Start with placement.go, and then read inspection.go.
package control

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
)

var migrations = []string{`
CREATE TABLE {schema}.placements (
    epoch       bigint      PRIMARY KEY,
    spec        jsonb,
    shards      text[]      NOT NULL,
    move        jsonb,
    reason      text        NOT NULL,
    recorded_by text        NOT NULL DEFAULT session_user,
    recorded_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE {schema}.settings (name text PRIMARY KEY, value text NOT NULL);
-- Commands write a move's order, and its coordinator the progress.
CREATE TABLE {schema}.moves (
    id         bigint      PRIMARY KEY,
    serial     bigint      NOT NULL DEFAULT 0,
    "order"    jsonb       NOT NULL DEFAULT '{}',
    paused     boolean     NOT NULL DEFAULT false,
    progress   jsonb       NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    closed_at  timestamptz
);
CREATE UNIQUE INDEX one_open_move ON {schema}.moves ((true)) WHERE closed_at IS NULL;
`, `
-- The audit keeps a row for each view: what status shows, and where it has got to. Any of them may be lost.
CREATE TABLE {schema}.audits (
    target   text  NOT NULL,
    view_id  text  NOT NULL,
    report   jsonb NOT NULL,
    progress jsonb NOT NULL,
    PRIMARY KEY (target, view_id)
);
`}

// The names of settings.
const (
	// AppliedConfig is the fingerprint of the configuration that was last set up.
	AppliedConfig = "config"
	// FilePlacement is the placement in that configuration, as Placement.SpecJSON encodes it.
	FilePlacement = "placement"
)

// MaintenanceError names the setting that says why the running pipeline cannot change the views of a kind of target.
func MaintenanceError(kind string) string { return "upkeep error of " + kind }

// DB is a pipeline's control database.
type DB struct {
	Pool   *pgxpool.Pool
	Schema pg.Schema
}

// Open connects on demand.
func Open(cfg *config.Config) (*DB, error) {
	pool, err := pg.Open(cfg.Control.URL, 4, nil)
	if err != nil {
		return nil, fmt.Errorf("control database: %w", err)
	}
	return &DB{Pool: pool, Schema: pg.Schema{Name: "shardstream__control_" + cfg.Name, Migrations: migrations}}, nil
}

// essentialTables leaves out the audit's, which an earlier release did not have.
var essentialTables = []string{"placements", "settings", "moves"}

// PlanSchema returns the SQL that creates or upgrades the schema, or "". If tables have been dropped or the format is
// lost, it makes them all anew.
func (db *DB) PlanSchema(ctx context.Context) (string, error) {
	return db.Schema.PlanRepair(ctx, db.Pool, essentialTables...)
}

// Setting returns a setting's value, or "" if it has not been set.
func (db *DB) Setting(ctx context.Context, name string) (string, error) {
	value, err := pg.Value[string](ctx, db.Schema.On(db.Pool),
		`SELECT value FROM {schema}.settings WHERE name = $1`, name)
	return value, pg.IgnoreMissing(pg.IgnoreNoRows(err))
}

// SetSQL returns the statement that stores a setting.
func (db *DB) SetSQL(name, value string) string {
	return db.Schema.SQL(`INSERT INTO {schema}.settings VALUES (`) + pg.Literal(name) + ", " + pg.Literal(value) +
		") ON CONFLICT (name) DO UPDATE SET value = excluded.value"
}
