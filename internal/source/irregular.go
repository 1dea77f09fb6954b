package source

import (
	"context"

	"github.com/shardstream/shardstream/internal/pg"
)

// Irregular is a tracked relation that status should mention: it has a problem, is absent, was renamed, or has columns
// that await approval.
type Irregular struct {
	// Name is the tracked name.
	Name string
	// Problem is why it is not being captured, and LeftOut is set if it never has been.
	Problem string
	LeftOut bool
	// Absent is set if the shard does not have it.
	Absent bool
	// Schema and Relation are its present name.
	Schema, Relation string
	// Unapproved lists the columns that wait for setup.
	Unapproved []string
}

// Irregulars reads what capture last stored. The result can include a regular relation whose name needs quotes, since
// the query takes that for a rename.
func (s *Shard) Irregulars(ctx context.Context) ([]Irregular, error) {
	return pg.All[Irregular](ctx, s.own, `
		SELECT name, problem, coalesce(left_out, false), oid = 0, coalesce(schema, ''), coalesce(relation, ''),
		       unapproved
		FROM {schema}.tables, jsonb_to_record(shape) s(left_out boolean, oid bigint, schema text, relation text),
		     jsonb_path_query_array(shape, '$.columns[*] ? (@.unapproved == true).name') unapproved
		WHERE problem <> '' OR oid = 0 OR unapproved <> '[]' OR name NOT IN (relation, schema || '.' || relation)
		ORDER BY name`)
}
