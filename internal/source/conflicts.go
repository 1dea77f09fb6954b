package source

// conflictsMigration creates the tables of package conflict, which alone uses them. Each bytea column is a list of
// texts, each ended by a zero byte.
const conflictsMigration = `
-- Rows that this shard has published, and that the shards in unasked have yet to be asked about.
CREATE TABLE {schema}.notes (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind       text        NOT NULL,
    table_name text        NOT NULL DEFAULT '',
    items      bytea       NOT NULL DEFAULT '',
    unasked    text[]      NOT NULL DEFAULT '{}',
    error      text        NOT NULL DEFAULT '',
    noted_at   timestamptz NOT NULL DEFAULT now(),
    retry_at   timestamptz NOT NULL DEFAULT '-infinity'
);
-- A pass over a table is under way while progress is set, and another is to follow while wanted is.
CREATE TABLE {schema}.scans (
    table_name text PRIMARY KEY,
    version    text        NOT NULL,
    wanted     boolean     NOT NULL DEFAULT true,
    progress   jsonb,
    turn_at    timestamptz NOT NULL DEFAULT now(),
    -- Set once the table has had a row that the placement puts elsewhere, or more writes than could be noted.
    unsure     boolean     NOT NULL DEFAULT false
);
CREATE TABLE {schema}.conflicts (
    table_name text    NOT NULL,
    kind       text    NOT NULL,
    other      text    NOT NULL,
    identities bytea   NOT NULL,
    more       boolean NOT NULL,
    PRIMARY KEY (table_name, kind, other)
);
`
