// Package source is what the pipeline keeps on a shard and asks of it over SQL:
// signals, the backfill queue, the replication slot and the catalogue.
package source

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

const poolSize = 8

var migrations = []string{`
CREATE TABLE {schema}.state (
    shard        text    PRIMARY KEY,
    era          bigint  NOT NULL DEFAULT 0,
    beat         bigint  NOT NULL DEFAULT 0,
    acknowledged bigint  NOT NULL DEFAULT 0,
    paused       boolean NOT NULL DEFAULT false,
    error        text    NOT NULL DEFAULT ''
);
CREATE TABLE {schema}.tables (
    name    text PRIMARY KEY,
    shape   jsonb,
    problem text NOT NULL DEFAULT ''
);
CREATE TABLE {schema}.backfills (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    table_name   text        NOT NULL,
    keys         text[],
    target       text        NOT NULL,
    if_missing   boolean     NOT NULL,
    moving       boolean     NOT NULL DEFAULT false,
    era          bigint      NOT NULL DEFAULT 0,
    begin_lsn    bigint      NOT NULL DEFAULT 0,
    progress     jsonb       NOT NULL DEFAULT '{}',
    error        text        NOT NULL DEFAULT '',
    held_until   timestamptz NOT NULL DEFAULT '-infinity',
    requested_at timestamptz NOT NULL DEFAULT now(),
    finished_at  timestamptz
);
-- Always empty: a signal matters only as an insert in the WAL.
CREATE TABLE {schema}.signals (payload text NOT NULL);
ALTER TABLE {schema}.signals REPLICA IDENTITY FULL;
CREATE FUNCTION {schema}.signal(payload text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE inserted tid;
BEGIN
    INSERT INTO {schema}.signals VALUES (payload) RETURNING ctid INTO inserted;
    DELETE FROM {schema}.signals WHERE ctid = inserted;
END $$;
REVOKE ALL ON FUNCTION {schema}.signal(text) FROM PUBLIC;
-- The tables written during a pause. It has no key, so that writers never wait for each other.
CREATE TABLE {schema}.written (name text NOT NULL);
ALTER TABLE {schema}.written REPLICA IDENTITY FULL;
CREATE FUNCTION {schema}.note_write() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- Reading would make serializable transactions fail each other.
    IF current_setting('transaction_isolation') <> 'serializable' THEN
        IF EXISTS (SELECT FROM {schema}.written WHERE name = TG_ARGV[0]) THEN
            RETURN NULL;
        END IF;
    END IF;
    INSERT INTO {schema}.written VALUES (TG_ARGV[0]);
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION {schema}.note_write() FROM PUBLIC;
` + ownershipMigration}

// Shard is one shard of one pipeline.
type Shard struct {
	Name string
	URL  string
	DB   *pgxpool.Pool
	// Schema holds the pipeline's own tables. The publication has the same name.
	Schema pg.Schema
	// Slot also carries the shard's name, because slots belong to the server, which may host several shards.
	Slot string
}

// Open connects on demand.
func Open(cfg *config.Config, name string) (*Shard, error) {
	url := cfg.Shards[name].URL
	// A signal must reach the WAL on disk to be streamed, and must not wait for an absent standby.
	db, err := pg.Open(url, poolSize, map[string]string{"synchronous_commit": "local"})
	if err != nil {
		return nil, fmt.Errorf("shard %s: %w", name, err)
	}
	owned := "shardstream_" + cfg.Name
	return &Shard{
		Name: name, URL: url, DB: db,
		Schema: pg.Schema{Name: owned, Open: placement.OwnerCheckSchema(cfg.Name), Migrations: migrations},
		Slot:   owned + "__" + strings.ReplaceAll(name, "-", "_"),
	}, nil
}

// State is the shard's own account of its capture.
type State struct {
	// Era is 0 until the shard is first captured.
	Era  uint64
	Beat int64
	// Acknowledged is the furthest that capture may have moved the slot.
	Acknowledged schema.LSN
	Paused       bool
	// Error is why capture last stopped, if it has not recovered.
	Error string
}

// State also makes sure that the URL leads to the shard that was set up under this name.
func (s *Shard) State(ctx context.Context) (State, error) {
	var state State
	var name string
	err := s.DB.QueryRow(ctx, s.Schema.SQL(`SELECT shard, era, beat, acknowledged, paused, error FROM {schema}.state`)).
		Scan(&name, &state.Era, &state.Beat, &state.Acknowledged, &state.Paused, &state.Error)
	switch {
	case pg.Missing(err):
		err = fmt.Errorf("it is not set up: %w", pg.ErrNotSetUp)
	case err == nil && name != s.Name:
		err = fmt.Errorf("its URL leads to the database set up as shard %s: correct the URL, or if this database is a copy of that one, run %s on it",
			name, s.Schema.Drop())
	}
	return state, err
}

// ErrSuperseded keeps a reader that has slept through a change of era from writing to the shard's state.
var ErrSuperseded = errors.New("the shard has moved to another era")

func superseded(err error) error {
	if errors.Is(err, pgx.ErrNoRows) {
		return ErrSuperseded
	}
	return err
}

// OpenSession moves the shard from the era seen to the one given, which may be the same, and counts a beat
// that is also above floor. A new era has acknowledged nothing yet.
func (s *Shard) OpenSession(ctx context.Context, seen, era uint64, floor int64) (beat int64, err error) {
	err = s.DB.QueryRow(ctx, s.Schema.SQL(`
		UPDATE {schema}.state SET era = $1, beat = greatest(beat, $2) + 1, acknowledged = CASE era WHEN $1 THEN acknowledged ELSE 0 END
		WHERE era = $3 RETURNING beat`), era, floor, seen).Scan(&beat)
	return beat, superseded(err)
}

// AllowAcknowledging records an LSN before the slot is moved to it.
func (s *Shard) AllowAcknowledging(ctx context.Context, era uint64, lsn schema.LSN) error {
	return superseded(s.DB.QueryRow(ctx, s.Schema.SQL(`
		UPDATE {schema}.state SET acknowledged = greatest(acknowledged, $1) WHERE era = $2 RETURNING era`), uint64(lsn), era).Scan(nil))
}

// ReportError leaves capture's last error where status finds it. An empty one clears it.
func (s *Shard) ReportError(ctx context.Context, message string) error {
	_, err := s.DB.Exec(ctx, s.Schema.SQL(`UPDATE {schema}.state SET error = $1 WHERE error <> $1`), message)
	return err
}

// Shards is every shard of a pipeline, by name.
type Shards map[string]*Shard

// OpenAll connects on demand.
func OpenAll(cfg *config.Config) (Shards, error) {
	shards := Shards{}
	for name := range cfg.Shards {
		shard, err := Open(cfg, name)
		if err != nil {
			shards.Close()
			return nil, err
		}
		shards[name] = shard
	}
	return shards, nil
}

// Close closes every pool.
func (s Shards) Close() {
	for _, shard := range s {
		pg.Close(shard.DB)
	}
}

// Tables lists the configured tables that are captured from a shard.
func Tables(cfg *config.Config, shard string) []string {
	var names []string
	for _, name := range cfg.TableNames() {
		if reference := cfg.Tables[name].Reference; reference == "" || reference == shard {
			names = append(names, name)
		}
	}
	return names
}

// Of lists the shards that a table is captured from.
func Of(cfg *config.Config, table string) []string {
	if reference := cfg.Tables[table].Reference; reference != "" {
		return []string{reference}
	}
	return cfg.ShardNames()
}
