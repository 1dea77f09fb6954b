package lookup

import (
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// keySQL is a condition that is true of a row t that may have the key.
// The key's normalised values are consecutive parameters, of which the first has the number given.
func (q relationQuery) keySQL(parameter int) string {
	conditions := make([]string, len(q.Key))
	for n := range q.Key {
		conditions[n] = q.valueSQL(n, q.shape.Encoding().UnescapeSQL(fmt.Sprintf("$%d::text", parameter+n)))
	}
	return strings.Join(conditions, " AND ")
}

// valueSQL is keySQL for the key's nth value.
func (q relationQuery) valueSQL(n int, value string) string {
	key, f, place := q.Index.Columns[n], q.Index.Forms.Key[n], q.Key[n]
	column, c := q.shape.columnSQL(place), q.shape.Column(q.Table.Columns[place].Name)
	equalsAsText := func(given string) string {
		normalized := q.Index.NormalizedSQL(given, q.shape.Encoding().IsUTF8())
		switch {
		case f.FoldsCase():
			return "lower(" + normalized + ") = lower(" + value + ")"
		case f.Name == "bpchar":
			return normalized + " = rtrim(" + value + ")"
		}
		return normalized + " = " + value
	}
	path, normalizes := "ARRAY["+pg.Literals(key.Path, ", ")+"]::text[]", len(q.Index.Normalize) > 0
	switch {
	case q.shape.isTenant(place):
		return equalsAsText(column)
	case key.Each && c.Type.IsJSON():
		return fmt.Sprintf("EXISTS (SELECT FROM jsonb_path_query(%s::jsonb #> %s, 'lax $[*]') e(e) WHERE %s)",
			column, path, equalsAsText("(e.e #>> '{}')"))
	case len(key.Path) > 0:
		return equalsAsText("(" + column + " #>> " + path + ")")
	case key.Each && normalizes && f.IsText():
		return "EXISTS (SELECT FROM unnest(" + column + ") e(e) WHERE " + equalsAsText("e.e::text") + ")"
	case key.Each:
		return c.ContainsSQL(column, value)
	case normalizes && (f.IsText() || f.Array || f.Name == "jsonb"), c.Type.Name == "json":
		return equalsAsText(column + "::text")
	}
	return c.EqualsSQL(column, value)
}

// keyArgs gives the parameters of keySQL.
func keyArgs(shape *rowShape, values []string) []any {
	return lists.Map(values, func(value string) any { return shape.Encoding().Escape(value) })
}

// pageSQL selects a page of the key's rows, by their ids.
// It takes the least id, the number of rows, and the key's normalised values.
func (q relationQuery) pageSQL(shard string) string {
	id := index.ShortenSQL(q.shape.identitySQL(shard))
	return fmt.Sprintf("%s WHERE %s AND %s >= coalesce($1, ''::bytea) ORDER BY %[3]s LIMIT $2",
		q.shape.SelectSQL(), q.keySQL(3), id)
}

// identitySQL is schema.Table.AppendIdentity for the row t.
func (s *rowShape) identitySQL(shard string) string {
	escaped := func(column int) string {
		text := s.columnSQL(column)
		if !s.isTenant(column) {
			text = s.Column(s.table.Columns[column].Name).TextSQL(text)
		}
		return `replace(replace(` + text + ` COLLATE "C", '\', '\\'), ':', '\:')`
	}
	const colon = ` || ':' || `
	keyed := lists.Join(s.table.Identity(), colon, escaped)
	if !s.table.HasLocalRows() {
		return keyed
	}
	local := pg.Literal(schema.LocalPrefix(shard)) + " || " + lists.Join(s.table.LocalIdentity(), colon, escaped)
	if s.table.Kind == schema.Local {
		return local
	}
	return fmt.Sprintf("CASE WHEN %s IS NULL THEN %s ELSE %s END", s.columnSQL(s.table.Identity()[0]), local, keyed)
}

// isTenant tells whether a column of the table is the name of the row's schema, which the relation does not store.
func (s *rowShape) isTenant(column int) bool { return s.Kind == schema.PerSchema && column == 0 }

func (s *rowShape) columnSQL(column int) string {
	if s.isTenant(column) {
		return pg.Literal(s.Tenant()) + "::text"
	}
	return "t." + pg.Ident(s.table.Columns[column].Name)
}
