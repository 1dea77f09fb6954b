package source

import (
	"context"
	"encoding/json"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

// Until a shard takes part in a move it owns all of its rows. The fence then replaces owns, moving and require_owner.
const ownershipMigration = `
CREATE TABLE {schema}.ownership (routing jsonb, term bigint NOT NULL);
INSERT INTO {schema}.ownership VALUES (NULL, 0);
CREATE TABLE {schema}.units (
    source      text    NOT NULL,
    destination text    NOT NULL,
    bucket      integer NOT NULL,
    owned       boolean NOT NULL,
    epoch       bigint  NOT NULL,
    settled     boolean NOT NULL,
    barrier     jsonb   NOT NULL DEFAULT '{}',
    PRIMARY KEY (source, destination, bucket)
);
ALTER TABLE {schema}.ownership REPLICA IDENTITY FULL;
CREATE FUNCTION {schema}.owns(key text) RETURNS boolean LANGUAGE sql STABLE AS 'SELECT true';
CREATE FUNCTION {schema}.moving(key text) RETURNS boolean LANGUAGE sql STABLE AS 'SELECT false';
CREATE FUNCTION {schema}.require_owner(key text) RETURNS boolean LANGUAGE sql AS 'SELECT true';
CREATE FUNCTION {schema}.skip() RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM {schema}.signal('{"skip": true}');
    PERFORM set_config(btrim('{schema}', '"') || '.skip', 'on', true);
END $$;
REVOKE ALL ON FUNCTION {schema}.skip() FROM PUBLIC;
-- Applications get a schema of their own, since default privileges could open the other one's tables to them.
CREATE SCHEMA IF NOT EXISTS {open};
CREATE OR REPLACE FUNCTION {open}.require_owner(key text) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
    AS $$ BEGIN RETURN {schema}.require_owner(key); END $$;
GRANT USAGE ON SCHEMA {open} TO PUBLIC;
GRANT EXECUTE ON FUNCTION {open}.require_owner(text) TO PUBLIC;
`

// Unsettled is true, in SQL, while targets may have rows under this shard's name that it has handed to another.
const Unsettled = `EXISTS (SELECT FROM {schema}.units WHERE NOT owned AND NOT settled)`

// SkipSQL says that the rest of the transaction is not a business change. It also lets the transaction through the fence.
func (s *Shard) SkipSQL() string { return s.Schema.SQL(`SELECT {schema}.skip()`) }

// Holding picks a shard's rows by who owns them. While a move is open, two shards hold each moving row.
type Holding int

const (
	// Owned rows are the ones that count: those whose writes the shard accepts.
	Owned Holding = iota
	// OwnedMoving rows are owned, and part of the open move.
	OwnedMoving
	// Copied rows are part of the open move, and owned by another shard.
	Copied
)

// HoldingSQL is the condition that picks such rows, given the table's shard key. Every row of a reference table is owned.
func (s *Shard) HoldingSQL(holding Holding, shardKey string) string {
	if shardKey == "" {
		return "true"
	}
	call := func(function string) string {
		return pg.Ident(s.Schema.Name, function) + "(format('%s', " + pg.Ident(shardKey) + "))"
	}
	switch holding {
	case OwnedMoving:
		return call("moving") + " AND " + call("owns")
	case Copied:
		return call("moving") + " AND NOT " + call("owns")
	default:
		return call("owns")
	}
}

// Ownership is a shard's own copy of the placement. The fence goes by it, and a lost control database is recovered from it.
type Ownership struct {
	// Routing is nil until the shard takes part in a move. Where Units differs from it, Units is right.
	Routing *placement.Routing
	Units   map[placement.Unit]Tenure
}

// Tenure is what one of a unit's two shards knows of it. Of the two, the one with the higher epoch is right.
type Tenure struct {
	Owned bool
	Epoch int64
	// Settled is false from a cutover until the new owner has been asked to publish the unit's rows again, and
	// on the old owner until that is done. Targets have those rows under the old owner's name until then,
	// so its backfills are deferred: their sweeps would remove them.
	Settled bool
	// Barrier is how far the other shard's replica had applied this shard's changes when it was handed the unit.
	Barrier schema.Position
}

// Ownership reads the shard's copy in one snapshot.
func (s *Shard) Ownership(ctx context.Context) (Ownership, error) {
	var units []struct {
		Source, Destination string
		Bucket              int
		Tenure
	}
	o := Ownership{Units: map[placement.Unit]Tenure{}}
	err := s.DB.QueryRow(ctx, s.Schema.SQL(`SELECT routing, (SELECT json_agg(u) FROM {schema}.units u) FROM {schema}.ownership`)).Scan(&o.Routing, &units)
	for _, u := range units {
		o.Units[placement.Unit{From: u.Source, To: u.Destination, Bucket: u.Bucket}] = u.Tenure
	}
	return o, err
}

// Barrier is Nudge that also gives the position which the progress will pass. All that has committed lies before it.
func (s *Shard) Barrier(ctx context.Context) (barrier schema.Position, err error) {
	payload, _ := json.Marshal(Signal{Progress: &schema.Progress{Awaited: true}}) // it has no time that could fail
	err = s.DB.QueryRow(ctx, s.Schema.SQL(`SELECT era, (pg_current_wal_insert_lsn() - '0/0')::bigint, {schema}.signal($1)::text FROM {schema}.state`),
		string(payload)).Scan(&barrier.Era, &barrier.Commit, nil)
	return barrier, err
}
