package source

import (
	"context"

	"github.com/shardstream/shardstream/internal/pg"
)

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
CREATE FUNCTION {schema}.note_write() RETURNS trigger LANGUAGE plpgsql
    SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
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
` + ownershipMigration, `
-- What setup last applied, in one row. See Applied.
CREATE TABLE {schema}.applied (applied jsonb NOT NULL);
ALTER TABLE {schema}.applied REPLICA IDENTITY FULL;
` + conflictsMigration, mirrorMigration, sealMigration, progressMigration, fencedMigration,
	identityMigration, givenUpMigration, definitionsMigration, ownerChecksMigration,
}

// Migrate upgrades the schema of a shard that an earlier release set up, so that an upgrade needs no setup. It takes no
// lock, so only the process that holds the shard's reader lock may call it, unless the shard is paused.
func (s *Shard) Migrate(ctx context.Context) error {
	pending, err := s.Schema.Pending(ctx, s.pool)
	if pending == "" {
		return pg.IgnoreNoRows(err) // Inspect explains a table format with no row
	}
	return pg.Exec(ctx, s.pool, pending)
}
