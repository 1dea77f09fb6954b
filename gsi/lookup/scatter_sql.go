package lookup

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// keySQL is a condition that is true of a row t that may have a key.
// The key's normalised values are consecutive parameters, of which the first has the number given.
func keySQL(shape *rowShape, p *index.Projection, parameter int) string {
	var conditions []string
	encoding := shape.Encoding()
	for n, i := range p.Key {
		c := shape.Column(shape.table.Columns[i].Name)
		value := encoding.UnescapeSQL(fmt.Sprintf("$%d::text", parameter+n))
		if shape.isTenant(i) || len(p.Index.Normalize) > 0 && holdsText(c) {
			normalized := p.Index.NormalizedSQL(shape.columnSQL(i)+"::text", encoding.IsUTF8())
			conditions = append(conditions, normalized+" = "+value)
		} else {
			conditions = append(conditions, c.EqualsSQL(shape.columnSQL(i), value))
		}
	}
	return strings.Join(conditions, " AND ")
}

// keyArgs gives the parameters of keySQL.
func keyArgs(shape *rowShape, values []string) []any {
	return lists.Map(values, func(value string) any { return shape.Encoding().Escape(value) })
}

// scatterSQL selects a page of a key's rows from one relation.
// It takes the least id, the number of rows, and the key's normalised values.
func scatterSQL(shard string, shape *rowShape, p *index.Projection) string {
	id := index.ShortenSQL(shape.identitySQL(shard))
	return fmt.Sprintf("%s WHERE %s AND %s >= coalesce($1, ''::bytea) ORDER BY %[3]s LIMIT $2",
		shape.SelectSQL(), keySQL(shape, p, 3), id)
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

// holdsText includes enums and the types of extensions, such as citext.
func holdsText(c *source.Column) bool {
	return !c.Type.Array &&
		(slices.Contains([]string{"text", "varchar", "bpchar", "name"}, c.Type.Name) ||
			strings.Contains(c.Type.Name, "."))
}
