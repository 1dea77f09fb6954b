package fence

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// Holes is what has broken in a shard's fence since it was raised.
type Holes struct {
	// Routing is the shard's, and nil if it has no fence.
	Routing *placement.Routing
	// Tables has the qualified names of the fenced tables with a trigger that is dropped or disabled.
	Tables []string
	// Functions names those that differ from the routing's. They are compared only between moves, since during one the
	// routing changes without them.
	Functions []string
}

// FindHoles probes a shard's fence. It finds none on a shard that is not set up.
func FindHoles(ctx context.Context, shard *source.Shard) (h Holes, err error) {
	own := shard.Schema.On(shard)
	// A move replaces the routing and the functions in one transaction. While all still have its xmin, the bodies need
	// not be read and compared, which for a large ring is costly. GRANT leaves the rows in pg_depend alone.
	var bodies map[string]string
	err = own.QueryRow(ctx, `
		SELECT routing, (
			SELECT CASE WHEN count(*) FILTER (WHERE d.xmin = o.xmin) < cardinality($1::name[])
			            THEN coalesce(json_object_agg(proname, prosrc), '{}') END
			FROM pg_depend d JOIN pg_proc p ON p.oid = objid AND p.tableoid = classid
			WHERE refclassid = 'pg_namespace'::regclass AND refobjid = '{schema}'::regnamespace AND proname = ANY ($1)
			  AND routing IS NOT NULL)
		FROM {schema}.ownership o`, lists.Map(functions, function.name)).Scan(&h.Routing, &bodies)
	if err != nil || h.Routing == nil {
		return h, pg.IgnoreNoRows(pg.IgnoreMissing(err))
	}
	if h.Routing.Move == nil && bodies != nil {
		if h.Functions, err = differing(shard, *h.Routing, bodies); err != nil {
			return h, err
		}
	}
	names := []string{triggerName(shard, "insert"), triggerName(shard, "update"), triggerName(shard, "delete")}
	// A partition's copy of a trigger can be disabled by itself, but not dropped.
	h.Tables, err = pg.Column[string](ctx, own, `
		SELECT name FROM {schema}.fenced, to_regclass(name) root
		WHERE root IS NOT NULL AND (
			(SELECT count(*) FROM pg_trigger WHERE tgrelid = root AND tgname = ANY ($1::name[])) < cardinality($1)
			OR root IN (SELECT coalesce(pg_partition_root(tgrelid), tgrelid) FROM pg_trigger
			            WHERE tgname = ANY ($1) AND tgenabled <> 'A'))
		ORDER BY name`, names)
	return h, pg.IgnoreMissing(err)
}

// differing names the functions whose bodies are not those for a routing. An earlier release may have wrapped their
// lines differently, and had the plain form in every encoding.
func differing(shard *source.Shard, routing placement.Routing, bodies map[string]string) (names []string, err error) {
	plain, decoding, err := compile(shard, routing)
	if err != nil {
		return nil, err
	}
	for i, f := range functions {
		words := strings.Fields(bodies[f.name()])
		if !slices.Equal(words, strings.Fields(plain[i])) && !slices.Equal(words, strings.Fields(decoding[i])) {
			names = append(names, f.name())
		}
	}
	return names, nil
}

// Failures explains the holes.
func (h Holes) Failures() (found precondition.Failures) {
	const restores = "`shardstream run`, with the reshard role, restores it"
	fix := restores
	if h.Routing != nil && h.Routing.Move != nil {
		fix = "the next cutover restores it, and copies again"
	}
	for _, table := range h.Tables {
		found.Add(precondition.FenceTriggers, true,
			"a trigger of the fence on "+table+" is dropped or disabled, so it accepts other shards' keys", "%s", fix)
	}
	for _, name := range h.Functions {
		found.Add(precondition.FenceFunctions, true,
			"the fence's function "+name+" is missing or was replaced", restores)
	}
	return found
}

// RestoreFunctions replaces the fence's functions with those for the shard's routing, unless a move has opened. It
// calls then in the same transaction.
func RestoreFunctions(ctx context.Context, shard *source.Shard, then func(source.Metadata) error) error {
	return pgx.BeginTxFunc(ctx, shard, pgx.TxOptions{}, func(tx pgx.Tx) error {
		// A coordinator holds a lock on this row in each of its transactions. FindHoles goes by its xmin.
		routing, err := pg.Value[*placement.Routing](ctx, shard.Schema.On(tx),
			`UPDATE {schema}.ownership SET term = term RETURNING routing`)
		if err != nil || routing == nil || routing.Move != nil {
			return err
		}
		sql, err := FunctionsSQL(shard, *routing)
		if err != nil {
			return err
		}
		if err := pg.Exec(ctx, tx, sql); err != nil {
			return err
		}
		return then(shard.In(tx))
	})
}

// Remember records which of the fenceable tables are fenced, and forgets the tables that are no longer among them.
// Without that record, a table whose triggers were all dropped would look like one that never had any.
func Remember(ctx context.Context, shard *source.Shard, fenceable []*source.Shape) error {
	return pg.Exec(ctx, shard.Schema.On(shard), `
		WITH forgotten AS (DELETE FROM {schema}.fenced WHERE name NOT IN (SELECT unnest($1::text[])))
		INSERT INTO {schema}.fenced SELECT name FROM unnest($1::text[]) name
		WHERE EXISTS (SELECT FROM pg_trigger WHERE tgrelid = to_regclass(name) AND tgname = $2)
		ON CONFLICT DO NOTHING`, lists.Map(fenceable, (*source.Shape).Qualified), triggerName(shard, "insert"))
}
