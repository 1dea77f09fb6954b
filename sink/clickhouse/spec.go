package clickhouse

import (
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/schema"
)

// spec is a view's recorded definition. A name in it goes on naming its column after a rename.
type spec struct {
	Columns     []string          `json:"columns,omitempty"`
	OrderBy     []string          `json:"order_by,omitempty"`
	PartitionBy string            `json:"partition_by,omitempty"`
	Types       map[string]string `json:"types,omitempty"`
	ShardColumn bool              `json:"shard_column,omitempty"`
}

// keyExpressions translates partition_by and order_by, and lists the columns that they read. It skips an invalid entry,
// which chooseKeys reports.
func (s *spec) keyExpressions(names []string) (expressions, reads []string) {
	for _, entry := range append([]string{s.PartitionBy}, s.OrderBy...) {
		if sql, read, err := translate(entry, names); err == nil {
			expressions, reads = append(expressions, sql), append(reads, read...)
		}
	}
	return expressions, reads
}

// columnsFor gives the columns that a storage table needs for one shape. mutableKeys names the columns that order_by
// and partition_by read. A sort key cannot be altered, so after a rename such a column is stored twice: under its new
// name, and under the name that the sort key has.
func (s *spec) columnsFor(shape *schema.Table, mutableKeys []string) (columns []column, err error) {
	projection, _ := shape.Project(s.Columns, nil)
	for _, i := range projection.Columns {
		source := shape.Columns[i]
		for _, name := range source.Names() {
			present := name == source.Name
			if !present && !slices.Contains(mutableKeys, name) {
				continue
			}
			c, err := s.newColumn(name, source, present && slices.Contains(shape.Identity(), i))
			if err != nil {
				return nil, err
			}
			columns = append(columns, c)
		}
	}
	return columns, nil
}

func (s *spec) newColumn(name string, source schema.Column, identity bool) (column, error) {
	c := column{name: name, source: source.Type, typ: defaultType(source.Type), identity: identity, key: identity}
	if identity {
		c.typ = identityType(source.Type)
	}
	for _, name := range source.Names() {
		if written := s.Types[name]; written != "" {
			if err := c.choose(written); err != nil {
				return c, fmt.Errorf("types.%s: %w", name, err)
			}
			break
		}
	}
	return c, nil
}

// choose replaces the default type by the user's.
func (c *column) choose(written string) error {
	chosen, err := parseType(written)
	switch {
	case err != nil:
		return err
	case !chosen.canWrite(c.source):
		return fmt.Errorf("%s cannot hold the column's values: use %s or String", written, c.typ)
	case c.identity && !chosen.isText() && (!chosen.isInteger() || !c.typ.isInteger()) && chosen != c.typ:
		return fmt.Errorf("as %s, two rows' keys could become one: use %s or String", written, c.typ)
	}
	c.typ, c.typ.nullable, c.chosen = chosen, !c.identity, true
	return nil
}
