package gsi

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// What trim removes, as SQL. A database that is not in UTF-8 may be unable to name the rest.
const (
	asciiSpace   = `E' \t\n\x0B\f\r'`
	unicodeSpace = `E' \t\n\x0B\f\r\u0085\u00A0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200A\u2028\u2029\u202F\u205F\u3000'`
)

// scatterSQL selects a page of a key's rows. It takes the least id, the number of rows, and the key's normalised values.
func scatterSQL(at config.Table, shape *rowShape, p *projection) string {
	var conditions, identity []string
	for n, name := range p.Columns {
		c, value := shape.Column(name), fmt.Sprintf("$%d::text", n+3)
		if len(p.Normalize) > 0 && holdsText(c) {
			conditions = append(conditions, p.normalizeSQL("t."+pg.Ident(name)+"::text", shape.unicode)+" = "+value)
		} else {
			conditions = append(conditions, fmt.Sprintf("t.%s %s %s::%s", pg.Ident(name), c.Equals, value, c.Cast))
		}
	}
	for _, i := range shape.table.Identity() {
		identity = append(identity, `replace(replace(format('%s', t.`+pg.Ident(shape.table.Columns[i].Name)+`) COLLATE "C", '\', '\\'), ':', '\:')`)
	}
	// This is an entry's id, as JoinKey and shorten make it.
	joined := `convert_to(` + strings.Join(identity, ` || ':' || `) + `, 'UTF8')`
	id := fmt.Sprintf(`CASE WHEN length(%[1]s) > %d THEN convert_to('\#' || encode(sha256(%[1]s), 'hex'), 'UTF8') ELSE %[1]s END`, joined, maxStoredBytes)
	return shape.SelectSQL() + " WHERE " + strings.Join(conditions, " AND ") + " AND " + id + " >= coalesce($1, ''::bytea) ORDER BY " + id + " LIMIT $2"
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
