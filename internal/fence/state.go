package fence

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// format is raised when the functions' bodies change. Those of an earlier one are then replaced.
const format = 1

// record is stored beside the shard's routing, in ownership.fence. The first release stored none.
type record struct {
	Format int `json:"format,omitempty"`
	// Shard is the name that the functions were made for.
	Shard string `json:"shard,omitempty"`
	// Provisional is set if no key has moved, and the shard is fenced only because it owns none. The file can then
	// still change the placement.
	Provisional bool    `json:"provisional,omitempty"`
	Key         keyType `json:"key,omitzero"`
	// Held is set if the shard has been restored to before a move. It is the placement under which it got its rows.
	Held *placement.Routing `json:"held,omitempty"`
	// Accepted is set by an operator who wants the shard to take the keys that Held leaves out. See acceptSQL.
	Accepted bool `json:"accepted,omitempty"`
	// Sums has a checksum of each function's body, by name, as it was created.
	Sums map[string]string `json:"sums,omitempty"`
}

// state is what a shard has of its fence, apart from the triggers.
type state struct {
	// routing is nil if it has none.
	routing *placement.Routing
	record
	// stored is the record's JSON. It is nil if the shard's schema has yet to be created or migrated.
	stored json.RawMessage
	// sums is what record.Sums would be now.
	sums map[string]string
}

// sumsSQL selects the checksums of the fence's functions in a schema.
func sumsSQL(schema pg.Schema) string {
	return schema.SQL(`(
		SELECT jsonb_object_agg(proname, encode(sha256(convert_to(prosrc, getdatabaseencoding())), 'hex')) FROM pg_proc
		WHERE pronamespace = '{schema}'::regnamespace AND proname IN (`) +
		pg.Literals(lists.Map(functions, function.name), ", ") + "))"
}

// readState reads the fence in a schema. It returns the zero state if the schema is missing.
func readState(ctx context.Context, db pg.Querier, schema pg.Schema) (s state, err error) {
	err = schema.On(db).QueryRow(ctx,
		`SELECT routing, to_jsonb(o) -> 'fence', `+sumsSQL(schema)+` FROM {schema}.ownership o`,
	).Scan(&s.routing, &s.stored, &s.sums)
	if err == nil && s.stored != nil {
		err = json.Unmarshal(s.stored, &s.record)
	}
	return s, pg.IgnoreNoRows(pg.IgnoreMissing(err))
}

// isFinal tells whether a move has fenced the shard, so that only another move can change what it enforces.
func (s state) isFinal() bool { return s.routing != nil && !s.Provisional }

// brokenFunctions names the functions that are not as they were created.
func (s state) brokenFunctions() []string {
	return lists.Filter(lists.Keys(s.Sums), func(name string) bool {
		return s.routing != nil && s.sums[name] != s.Sums[name]
	})
}

// next returns the rule for a routing, with the rest of the state carried over.
func (s state) next(shard *source.Shard, routing placement.Routing) rule {
	r := rule{shard, shard.Schema, routing, s.record}
	r.Format, r.Shard = format, shard.Name
	if r.Held != nil && !gains(shard.Name, *r.Held, routing) {
		r.Held = nil
	}
	return r
}

// storeSQL returns the PL/pgSQL statements that store the rule and compile it, and then run some more. They do nothing
// unless the row of ownership meets the condition.
func (r rule) storeSQL(condition, more string) (string, error) {
	functions, err := r.functionsSQL()
	routing, _ := json.Marshal(r.routing) // strings and integers cannot fail
	record, _ := json.Marshal(r.record)
	return fmt.Sprintf("UPDATE %s SET routing = %s, fence = %s WHERE %s;\nIF FOUND THEN\n%s%s"+
		"UPDATE %[1]s SET fence = fence || jsonb_build_object('sums', %[7]s);\nEND IF;\n",
		pg.Ident(r.schema.Name, "ownership"), pg.Literal(string(routing)), pg.Literal(string(record)),
		condition, functions, more, sumsSQL(r.schema)), err
}

// unchangedSQL is the condition that the row of ownership is still as it was read.
func (s state) unchangedSQL() string {
	sql := "routing IS NULL"
	if s.routing != nil {
		sql = fmt.Sprintf("(routing ->> 'epoch')::bigint = %d", s.routing.Epoch)
	}
	if s.stored != nil {
		sql += " AND fence = " + pg.Literal(string(s.stored))
	}
	return sql
}

// block makes one statement of some in PL/pgSQL, so that they are one transaction wherever they are run.
func block(statements ...string) string {
	return "DO " + pg.Literal("BEGIN\n"+strings.Join(statements, "")+"END")
}

// Install makes a shard's functions enforce a routing, in a transaction of a move's coordinator.
func Install(ctx context.Context, shard *source.Shard, tx pgx.Tx, routing placement.Routing) error {
	var s state
	err := shard.Schema.On(tx).QueryRow(ctx, `SELECT fence FROM {schema}.ownership FOR UPDATE`).Scan(&s.record)
	if pg.Is(err, pg.UndefinedColumn) {
		return fmt.Errorf("an earlier release has set it up: run this one with the capture role, or %w", pg.ErrNotSetUp)
	} else if err != nil {
		return err
	}
	s.Provisional = false
	sql, err := s.next(shard, routing).storeSQL("true", "")
	if err != nil {
		return err
	}
	return pg.Exec(ctx, tx, block(sql))
}

// transfers lists the units of a move from one routing's placement to another's.
func transfers(from, to placement.Routing) []placement.Unit {
	if to.Spec == nil {
		return nil
	}
	from.Move = &placement.Move{Shards: to.Shards, Spec: *to.Spec, Buckets: 1}
	routes, err := from.Compile()
	if err != nil {
		return nil // each has been compiled before it was stored
	}
	return routes.Units()
}

// gains tells whether the second routing's placement gives a shard keys that the first one's does not.
func gains(shard string, from, to placement.Routing) bool {
	return slices.ContainsFunc(transfers(from, to), func(unit placement.Unit) bool { return unit.To == shard })
}
