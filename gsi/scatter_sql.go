package gsi

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// What trim removes, as SQL. A database that is not in UTF-8 may be unable to name the rest.
const (
	asciiSpace   = `E' \t\n\x0B\f\r'`
	unicodeSpace = `E' \t\n\x0B\f\r\u0085\u00A0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200A\u2028\u2029\u202F\u205F\u3000'`
)

// hashedPrefix starts the id of a row whose identity is long.
const hashedPrefix = `\#`

// keySQL is true of a row t that may have a key. Its normalised values are the parameters from the one given on.
func keySQL(shape *rowShape, p *projection, parameter int) string {
	var conditions []string
	for n, i := range p.key {
		c, value := shape.Column(shape.table.Columns[i].Name), fmt.Sprintf("$%d::text", parameter+n)
		if shape.isTenant(i) || len(p.Normalize) > 0 && holdsText(c) {
			conditions = append(conditions, p.normalizeSQL(shape.columnSQL(i)+"::text", shape.unicode)+" = "+value)
		} else {
			conditions = append(conditions, fmt.Sprintf("%s %s %s::%s", shape.columnSQL(i), c.Equals, value, c.Cast))
		}
	}
	return strings.Join(conditions, " AND ")
}

// scatterSQL selects a page of a key's rows from one relation.
// It takes the least id, the number of rows, and the key's normalised values.
func scatterSQL(shard string, shape *rowShape, p *projection) string {
	// This is an entry's id, as shorten makes it.
	id := fmt.Sprintf(
		`CASE WHEN length(%[1]s) > %d THEN convert_to('%s' || encode(sha256(%[1]s), 'hex'), 'UTF8') ELSE %[1]s END`,
		`convert_to(`+shape.identitySQL(shard)+`, 'UTF8')`, maxStoredBytes, hashedPrefix)
	return fmt.Sprintf("%s WHERE %s AND %s >= coalesce($1, ''::bytea) ORDER BY %[3]s LIMIT $2",
		shape.SelectSQL(), keySQL(shape, p, 3), id)
}

// identitySQL is schema.Table.AppendIdentity for the row t.
func (s *rowShape) identitySQL(shard string) string {
	join := func(places []int) string {
		var parts []string
		for _, i := range places {
			parts = append(parts, `replace(replace(format('%s', `+s.columnSQL(i)+`) COLLATE "C", '\', '\\'), ':', '\:')`)
		}
		return strings.Join(parts, ` || ':' || `)
	}
	keyed := join(s.table.Identity())
	if !s.table.HasLocalRows() {
		return keyed
	}
	local := pg.Literal(schema.LocalPrefix(shard)) + " || " + join(s.table.LocalIdentity())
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
	return !c.Type.Array && (slices.Contains([]string{"text", "varchar", "bpchar", "name"}, c.Type.Name) || strings.Contains(c.Type.Name, "."))
}

// normalizeSQL is the expression that a shard needs an index on.
func (d *definition) normalizeSQL(text string, unicode bool) string {
	switch {
	case d.trim && unicode:
		text = "btrim(" + text + ", " + unicodeSpace + ")"
	case d.trim:
		text = "btrim(" + text + ", " + asciiSpace + ")"
	}
	if d.lower {
		text = "lower(" + text + ")"
	}
	if d.nfc && unicode {
		text = "normalize(" + text + ")"
	}
	return text
}
