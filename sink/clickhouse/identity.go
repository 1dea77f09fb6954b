package clickhouse

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// keyTypes gives the source's type of each identity column.
func (st *storageTable) keyTypes(shapes []*schema.Table) []schema.Type {
	return lists.Map(st.identityColumns(), func(c column) schema.Type {
		for _, shape := range shapes {
			if i := shape.Index(c.name); i >= 0 {
				return shape.Columns[i].Type
			}
		}
		return schema.Type{Name: "text", Modifier: -1}
	})
}

// identitySQL is schema.Table.AppendIdentity for a stored row.
func (st *storageTable) identitySQL(types []schema.Type) string {
	var parts []string
	for i, c := range st.identityColumns()[:len(st.key.names)] {
		parts = append(parts, keyPartSQL(c, types[i]))
	}
	local := localColumn().sql()
	shard := "concat(" + literal(strings.TrimSuffix(schema.LocalPrefix(""), ":")) + ", " + local + ")"
	switch {
	case st.key.nullable:
		parts[0] = fmt.Sprintf("if(%s = '', ifNull(%s, ''), %s)", local, parts[0], shard)
	case st.key.local:
		parts = slices.Insert(parts, 0, shard)
	}
	return "concat('', " + strings.Join(parts, ", ':', ") + ")"
}

// keyValues splits an identity into the Postgres text of each identity column. It gives nil if no row of the table can
// have that identity.
func (st *storageTable) keyValues(identity string) (values [][]byte) {
	shard, parts := schema.SplitIdentity(identity)
	if st.key.nullable && shard != "" {
		values = append(values, nil)
	}
	if len(values)+len(parts) != len(st.key.names) || shard != "" && !st.key.local {
		return nil
	}
	if st.key.local {
		parts = append(parts, shard)
	}
	for _, part := range parts {
		values = append(values, append([]byte{}, part...))
	}
	return values
}

// keyPartSQL gives an identity column's Postgres text, escaped as schema.JoinKey does.
func keyPartSQL(c column, source schema.Type) string {
	text := "toString(" + c.sql() + ")"
	switch {
	case c.typ.isInteger() || c.typ.kind == kindUUID:
		return text
	case c.typ.kind == kindBool:
		return "if(" + c.sql() + ", 't', 'f')"
	case c.typ.kind == kindDecimal:
		_, scale, _ := source.Numeric()
		return fmt.Sprintf("toDecimalString(%s, %d)", c.sql(), max(scale, 0))
	case c.typ.isTemporal() && source.Name == "date":
		return "left(" + text + ", 10)"
	case c.typ.kind == kindDateTime:
		text = "replaceRegexpOne(" + text + `, '\\.?0*$', '')`
		if source.Name == "timestamptz" {
			text = "concat(" + text + ", '+00')"
		}
	case source.Name == "bytea" && !source.Array:
		text = `concat('\\x', lower(hex(` + c.sql() + ")))"
	}
	return "replaceAll(replaceAll(" + text + `, '\\', '\\\\'), ':', '\\:')`
}
