// Package control is the control database. Nothing in the data path waits for it.
package control

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema/placement"
)

var migrations = []string{`
CREATE TABLE {schema}.placements (
    epoch       bigint      PRIMARY KEY,
    spec        jsonb,
    shards      text[]      NOT NULL,
    reason      text        NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE {schema}.settings (name text PRIMARY KEY, value text NOT NULL);
`}

// The names of settings.
const (
	// AppliedConfig is the fingerprint of the configuration that was last set up.
	AppliedConfig = "config"
	// FilePlacement is the placement as that configuration wrote it.
	FilePlacement = "placement"
)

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

// Setting is empty if it has not been set.
func (db *DB) Setting(ctx context.Context, name string) (value string, err error) {
	err = db.Pool.QueryRow(ctx, db.Schema.SQL(`SELECT coalesce((SELECT value FROM {schema}.settings WHERE name = $1), '')`), name).Scan(&value)
	if pg.Missing(err) {
		return "", nil
	}
	return value, err
}

// SetSQL stores a setting.
func (db *DB) SetSQL(name, value string) string {
	return db.Schema.SQL(`INSERT INTO {schema}.settings VALUES (`) + pg.Literal(name) + ", " + pg.Literal(value) +
		") ON CONFLICT (name) DO UPDATE SET value = excluded.value"
}

// Placement is one epoch of the rule that says where shard keys live.
type Placement struct {
	// Epoch is 0 for a placement that comes from the file, because none is recorded or can be read.
	Epoch int64
	// Spec is nil if rows belong to the shard that they came from.
	Spec *placement.Spec
	// Shards are those that the rule was made over. One that is added later gets no keys until the rule changes.
	Shards []string

	*placement.Placement `db:"-"`
}

// FromFile is the placement that a configuration describes.
func FromFile(cfg *config.Config) *Placement {
	return &Placement{Spec: cfg.Placement, Shards: cfg.ShardNames(), Placement: cfg.Placer()}
}

// PlacementAfter gives the latest placement, or nil if there is none above the epoch.
func (db *DB) PlacementAfter(ctx context.Context, epoch int64) (*Placement, error) {
	found, err := pg.All[Placement](ctx, db.Pool,
		db.Schema.SQL(`SELECT epoch, spec, shards FROM {schema}.placements WHERE epoch > $1 ORDER BY epoch DESC LIMIT 1`), epoch)
	switch {
	case pg.Missing(err), err == nil && len(found) == 0:
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("control database: %w", err)
	}
	p := &found[0]
	if p.Spec != nil {
		p.Placement, err = placement.New(*p.Spec, p.Shards)
	}
	return p, err
}

// RecordSQL stores a placement. It fails if another has taken its epoch.
func (db *DB) RecordSQL(p *Placement, reason string) string {
	shards, _ := json.Marshal(p.Shards) // strings cannot fail
	return db.Schema.SQL(`INSERT INTO {schema}.placements (epoch, spec, shards, reason)`) +
		fmt.Sprintf("\nVALUES (%d, nullif(%s, 'null')::jsonb, ARRAY(SELECT json_array_elements_text(%s)), %s)",
			p.Epoch, pg.Literal(p.SpecJSON()), pg.Literal(string(shards)), pg.Literal(reason))
}

// SpecJSON is equal for equal specs.
func (p *Placement) SpecJSON() string {
	data, _ := json.Marshal(p.Spec) // strings and integers cannot fail
	return string(data)
}
