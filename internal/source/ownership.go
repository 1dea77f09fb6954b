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
	// Stored rows are all that the shard has, whoever owns them.
	Stored
)

// RangeSQL is a SELECT list or DELETE over the rows that a leaf holds from the address $1 up to $2.
// If keyed, only the shard keys in $3 count. A row with no shard key is owned, and never moves.
//
// The fence's functions take longer than reading a row does, so they are asked once for each key in the range.
// The answers are a jsonb object, which no plan can turn into a nested loop.
func (s *Shard) RangeSQL(verb string, shape *Shape, leaf *Leaf, holding Holding, keyed bool) string {
	rows := " FROM ONLY " + leaf.Name + " WHERE ctid >= $1::tid AND ctid < $2::tid"
	if shape.ShardKey == "" {
		return verb + rows + " AND " + strconv.FormatBool(holding == Owned || holding == Stored)
	}
	if column := shape.Column(shape.ShardKey); keyed {
		rows += fmt.Sprintf(" AND %s %s ANY ($3::text[]::%s[])", pg.Ident(column.Name), column.Equals, column.Cast)
	}
	key := "format('%s', " + pg.Ident(shape.ShardKey) + `) COLLATE "C"`
	listed, picked := "{schema}.moving(key) AND {schema}.owns(key)", "(TABLE listed) ? ("+key+")"
	switch holding {
	case Copied:
		listed = "{schema}.moving(key) AND NOT {schema}.owns(key)"
	case Owned:
		// Until the shard has a fence the planner knows this list to be empty, and the range is read only once.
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
	return fmt.Sprintf("WITH listed AS MATERIALIZED (SELECT jsonb_object_agg(key, true) FROM (SELECT DISTINCT %s AS key%s OFFSET 0) keys WHERE %s)\n%s%[2]s AND %[5]s",
		key, rows, s.Schema.SQL(listed), verb, picked)
}

// Ownership is a shard's own copy of the placement. The fence goes by it, and a lost control database is recovered from it.
type Ownership struct {
	// Routing is nil until the shard takes part in a move. Where Units differs from it, Units is right.
	Routing *placement.Routing
	Units   map[placement.Unit]UnitOwnership
}

// UnitOwnership is what one of a unit's two shards knows of it. Of the two, the one with the higher epoch is right.
type UnitOwnership struct {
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
		UnitOwnership
	}
	o := Ownership{Units: map[placement.Unit]UnitOwnership{}}
	err := s.own.QueryRow(ctx, `SELECT routing, (SELECT json_agg(u) FROM {schema}.units u) FROM {schema}.ownership`).Scan(&o.Routing, &units)
	for _, u := range units {
		o.Units[placement.Unit{From: u.Source, To: u.Destination, Bucket: u.Bucket}] = u.UnitOwnership
	}
	return o, err
}

// Barrier is Nudge that also gives the position which the progress will pass. All that has committed lies before it.
func (s *Shard) Barrier(ctx context.Context) (barrier schema.Position, err error) {
	payload, _ := json.Marshal(Signal{Progress: &schema.Progress{Awaited: true}}) // it has no time that could fail
	err = s.own.QueryRow(ctx, `SELECT era, (pg_current_wal_insert_lsn() - '0/0')::bigint, {schema}.signal($1)::text FROM {schema}.state`,
		string(payload)).Scan(&barrier.Era, &barrier.Commit, nil)
	return barrier, err
}
