package fence

import (
	"context"
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// The application outlives the pipeline, and so do its routers that have not heard of a move. So a teardown moves the
// fence, with the shard's copy of the placement, to a schema of its own, and the next setup moves it back. Triggers
// refer to their functions by OID, so neither step locks a table, and no write gets through in between.

// Remains is what a teardown leaves on a shard.
type Remains int

const (
	// Nothing is for a pipeline with no placement, whose application cannot have been calling the fence.
	Nothing Remains = iota
	// Checks are the applications' functions, which then pass every key.
	Checks
	// Fence is Checks, and the fence too if a move has put it up.
	Fence
)

// passAll replaces the applications' functions that need the pipeline's schema.
const passAll = `
IF to_regnamespace('{schema}') IS NOT NULL THEN
    CREATE OR REPLACE FUNCTION {schema}.require_owner(key text) RETURNS boolean LANGUAGE sql AS 'SELECT true';
    CREATE OR REPLACE FUNCTION {schema}.owns(key text) RETURNS boolean LANGUAGE sql STABLE AS 'SELECT true';
    DROP FUNCTION IF EXISTS {schema}.check_row;
END IF;
`

// ReleaseSQL returns the statement that drops the pipeline's schema from a shard, and tells whether a fence stays.
// final, if set, takes the place of a move that is open.
func ReleaseSQL(
	ctx context.Context, shard *source.Shard, remains Remains, final *placement.Routing,
) (sql string, fenced bool, err error) {
	own, err := readState(ctx, shard, shard.Schema)
	if err != nil {
		return "", false, err
	}
	kept, err := readState(ctx, shard, shard.Kept)
	if err != nil {
		return "", false, err
	}
	app := pg.Schema{Name: shard.Schema.Open}
	drop := pg.Schema{Name: shard.Schema.Name}.Drop() + ";\n" +
		app.SQL("DROP FUNCTION IF EXISTS {schema}.replica_identities;\n")
	switch {
	case remains == Checks, remains == Fence && !own.isFinal() && !kept.isFinal():
		return block(app.SQL(passAll), drop, shard.Kept.Drop()+";\n"), false, nil
	case !own.isFinal() && !kept.isFinal():
		return shard.Schema.Drop(), false, nil
	case !own.isFinal():
		return block(drop), true, nil // an earlier teardown has kept it
	}
	routing := *own.routing
	if final != nil {
		routing = *final
	}
	next := own.next(shard, routing)
	next.schema = shard.Kept
	store, err := next.storeSQL("true", "")
	create := shard.Kept.SQL(fmt.Sprintf(`CREATE SCHEMA {schema};
ALTER TABLE %s.ownership SET SCHEMA {schema};
ALTER TABLE %[1]s.units SET SCHEMA {schema};
ALTER TABLE {schema}.ownership ADD COLUMN IF NOT EXISTS fence jsonb;
CREATE FUNCTION {schema}.skip() RETURNS void LANGUAGE sql AS $$ SELECT set_config(%s, 'on', true) $$;
REVOKE ALL ON FUNCTION {schema}.skip() FROM PUBLIC;
`, pg.Ident(shard.Schema.Name), pg.Literal(shard.Schema.Name+".skip")))
	return block(shard.Kept.Drop()+";\n", create, moveFunctionsSQL(shard.Schema, shard.Kept), store,
		shard.OwnerChecksSQL(shard.Kept), drop), true, err
}

// readKept reads the fence that a teardown has left, as it will be once it is reclaimed. A clone of another shard has
// that one's, which counts as none.
func readKept(ctx context.Context, shard *source.Shard) (state, error) {
	kept, err := readState(ctx, shard, shard.Kept)
	if err != nil || kept.Shard != shard.Name {
		return state{}, err
	}
	kept.sums = kept.Sums
	return kept, nil
}

// ReclaimSQL returns the statement that takes back the fence that a teardown has left, or "". It belongs in the
// transaction that creates the pipeline's schema.
func ReclaimSQL(ctx context.Context, shard *source.Shard) (string, error) {
	kept, err := readState(ctx, shard, shard.Kept)
	switch {
	case err != nil || kept.routing == nil:
		return "", err
	case kept.Shard != shard.Name:
		return shard.Kept.Drop(), nil
	}
	store, err := rule{shard, shard.Schema, *kept.routing, kept.record}.storeSQL("true", "")
	// The units of a move that has been abandoned would defer backfills for good.
	units := fmt.Sprintf("INSERT INTO %s SELECT * FROM %s WHERE %t;\n",
		pg.Ident(shard.Schema.Name, "units"), pg.Ident(shard.Kept.Name, "units"), kept.routing.Move != nil)
	return block(moveFunctionsSQL(shard.Kept, shard.Schema), store, units, shard.Kept.Drop()+";\n"), err
}

// moveFunctionsSQL moves those of the fence's functions that exist to another schema, in place of any that it has.
func moveFunctionsSQL(from, to pg.Schema) string {
	return strings.Join(lists.Map(functions, func(f function) string {
		return fmt.Sprintf("IF to_regproc(%s) IS NOT NULL THEN\n"+
			"DROP FUNCTION IF EXISTS %s;\nALTER FUNCTION %s SET SCHEMA %s;\nEND IF;\n",
			pg.Literal(pg.Ident(from.Name, f.name())), pg.Ident(to.Name, f.name()), pg.Ident(from.Name, f.name()),
			pg.Ident(to.Name))
	}), "")
}
