package source

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

// ownershipMigration creates the shard's copy of the placement. Until the shard takes part in a move it owns all of its
// rows, so owns, moving and require_owner are constants. Package fence replaces them when a move starts.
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
CREATE FUNCTION {schema}.skip() RETURNS void LANGUAGE plpgsql
    SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM {schema}.signal('{"skip": true}');
    PERFORM set_config(btrim('{schema}', '"') || '.skip', 'on', true);
END $$;
REVOKE ALL ON FUNCTION {schema}.skip() FROM PUBLIC;
-- Applications get a schema of their own, since default privileges could open the other one's tables to them.
CREATE SCHEMA IF NOT EXISTS {open};
CREATE OR REPLACE FUNCTION {open}.require_owner(key text) RETURNS boolean LANGUAGE plpgsql
    SECURITY DEFINER SET search_path = pg_catalog, pg_temp
    AS $$ BEGIN RETURN {schema}.require_owner(key); END $$;
GRANT USAGE ON SCHEMA {open} TO PUBLIC;
GRANT EXECUTE ON FUNCTION {open}.require_owner(text) TO PUBLIC;
`

// fencedMigration is for package fence, which keeps there the qualified names of the tables that it has fenced.
const fencedMigration = `
CREATE TABLE {schema}.fenced (name text PRIMARY KEY);
`

// unsettledSQL is an SQL condition. It is true while the shard has handed keys to another, and targets may still have
// their rows as published by this one. See UnitOwnership.Settled.
const unsettledSQL = `EXISTS (SELECT FROM {schema}.units WHERE NOT owned AND NOT settled)`

// SkipSQL returns a statement after which capture ignores the transaction's changes, and the fence lets them through.
func (s *Shard) SkipSQL() string { return s.Schema.SQL(`SELECT {schema}.skip()`) }

// Holding selects a shard's rows by who owns them. While a move is open, two shards hold each moving row.
type Holding int

const (
	// Owned rows are those whose writes the shard accepts. Only they belong in the targets.
	Owned Holding = iota
	// OwnedMoving rows are owned, and part of the open move.
	OwnedMoving
	// Copied rows are part of the open move, and owned by another shard.
	Copied
	// Stored rows are all that the shard has, whoever owns them.
	Stored
)

// RangeSQL returns a statement over a leaf's rows from the address $1 up to $2. verb is "DELETE", or "SELECT" with its
// list. If keyed, the statement is limited to the shard keys in $3. A row with no shard key is owned, and never moves.
//
// The fence's functions cost more than reading a row, so the statement calls them once for each distinct key in the
// range. It collects the results in a jsonb object, because the planner could turn a join with them into a nested loop.
func (s *Shard) RangeSQL(verb string, shape *Shape, leaf *Leaf, holding Holding, keyed bool) string {
	rows := " FROM ONLY " + leaf.Name + " WHERE ctid >= $1::tid AND ctid < $2::tid"
	if shape.ShardKey == "" {
		return verb + rows + " AND " + strconv.FormatBool(holding == Owned || holding == Stored)
	}
	if column := shape.Column(shape.ShardKey); keyed {
		rows += " AND " + column.AmongSQL(pg.Ident(column.Name), "$3::text[]")
	}
	key := "format('%s', " + pg.Ident(shape.ShardKey) + `) COLLATE "C"`
	listed, picked := "{schema}.moving(key) AND {schema}.owns(key)", "(TABLE listed) ? ("+key+")"
	switch holding {
	case Copied:
		listed = "{schema}.moving(key) AND NOT {schema}.owns(key)"
	case Owned:
		// With no fence, owns is the constant true. The planner then knows that the list is empty, and reads the range
		// only once.
		listed, picked = "NOT {schema}.owns(key)", "((TABLE listed) IS NULL OR NOT "+picked+")"
	case Stored:
		return verb + rows
	case OwnedMoving:
	}
	if holding == Owned && shape.NullableKey() {
		picked = "(" + pg.Ident(shape.ShardKey) + " IS NULL OR " + picked + ")"
	} else if shape.NullableKey() {
		picked = pg.Ident(shape.ShardKey) + " IS NOT NULL AND " + picked
	}
	keys := "SELECT DISTINCT " + key + " AS key" + rows + " OFFSET 0"
	if keyed && holding != Owned {
		keys = "SELECT unnest($3::text[]) AS key" // a move lists its keys as they are printed
	}
	return fmt.Sprintf(`WITH listed AS MATERIALIZED (SELECT jsonb_object_agg(key, true) FROM (%s) keys WHERE %s)
		%s%s AND %s`, keys, s.Schema.SQL(listed), verb, rows, picked)
}

// Ownership is a shard's own copy of the placement. The fence enforces it, and a lost control database is rebuilt from
// it.
type Ownership struct {
	// Routing is nil until a move has fenced the shard. Where Units differs from it, Units is right.
	Routing *placement.Routing
	Units   map[placement.Unit]UnitOwnership
}

// UnitOwnership is what one of a unit's two shards knows of who owns it. If they disagree, the higher epoch is right.
type UnitOwnership struct {
	Owned bool
	Epoch int64
	// Settled is cleared on both shards at a cutover. The new owner sets it once it has queued backfills that publish
	// the unit's rows again, and the old owner once those have finished.
	//
	// Until then, targets have the rows as published by the old owner. So its backfills are deferred: they would not
	// read those rows, and their sweeps would delete them.
	Settled bool
	// Barrier is how far the other shard's replica had applied this shard's changes when the unit was handed to it.
	Barrier schema.Position
}

// Ownership reads the shard's copy in one snapshot.
func (s *Shard) Ownership(ctx context.Context) (Ownership, error) { return readOwnership(ctx, s.own) }

// KeptOwnership reads the copy that a teardown has left.
func (s *Shard) KeptOwnership(ctx context.Context) (Ownership, error) {
	return readOwnership(ctx, s.Kept.On(s.pool))
}

// readOwnership leaves out the routing of a provisional fence, which only follows the configuration file. An earlier
// release's table lacks the column fence.
func readOwnership(ctx context.Context, own pg.Querier) (Ownership, error) {
	var units []struct {
		Source, Destination string
		Bucket              int
		UnitOwnership
	}
	o := Ownership{Units: map[placement.Unit]UnitOwnership{}}
	err := own.QueryRow(ctx, `
		SELECT CASE WHEN to_jsonb(o) #> '{fence,provisional}' IS NULL THEN routing END,
		       (SELECT json_agg(u) FROM {schema}.units u)
		FROM {schema}.ownership o`).Scan(&o.Routing, &units)
	for _, u := range units {
		o.Units[placement.Unit{From: u.Source, To: u.Destination, Bucket: u.Bucket}] = u.UnitOwnership
	}
	return o, err
}

// Barrier is RequestProgress that also returns a position. Everything committed so far lies before that position, and
// the requested progress record after it.
func (s *Shard) Barrier(ctx context.Context) (barrier schema.Position, err error) {
	payload, _ := json.Marshal(Signal{Progress: &schema.Progress{Awaited: true}}) // it has no time that could fail
	err = s.own.QueryRow(ctx,
		`SELECT era, (pg_current_wal_insert_lsn() - '0/0')::bigint, {schema}.signal($1)::text FROM {schema}.state`,
		string(payload)).Scan(&barrier.Era, &barrier.Commit, nil)
	return barrier, err
}
