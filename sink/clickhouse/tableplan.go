package clickhouse

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// tablePlan is the definition of a storage table that does not exist yet.
type tablePlan struct {
	*storageTable
	orderBy     []string
	partitionBy string
}

func planTable(view sink.View, shapes []*schema.Table) (*tablePlan, error) {
	st, err := newStorageTable(view)
	if err != nil {
		return nil, err
	}
	d := &tablePlan{storageTable: st}
	for _, part := range []func([]*schema.Table) error{d.addColumnsOf, d.checkNames, d.chooseKeys} {
		if err := part(shapes); err != nil {
			return nil, fmt.Errorf("analytics.tables.%s: %w", view.Name, err)
		}
	}
	return d, nil
}

// addColumnsOf gives the table the union of the shapes' columns, and a row key that suits them all.
func (d *tablePlan) addColumnsOf(shapes []*schema.Table) (err error) {
	if len(shapes) == 0 {
		return errors.New("no shard has the table: create it, or remove it from the file")
	}
	if d.key, err = commonKey(shapes); err != nil {
		return err
	}
	_, mutableKeys := d.spec.keyExpressions(managed.StoredNames(d.spec.Columns, shapes))
	for _, shape := range shapes {
		columns, err := d.spec.columnsFor(shape, mutableKeys)
		if err != nil {
			return err
		}
		for _, c := range columns {
			d.include(c)
		}
	}
	if d.key.local {
		d.columns = append(d.columns, localColumn())
	}
	if d.key.nullable {
		d.columns[d.index(d.key.names[0])].typ.nullable = true
	}
	return nil
}

// include adds a column. If another shape has already added it, the user's type wins, or else one that holds both.
func (d *tablePlan) include(c column) {
	switch at := d.index(c.name); {
	case at < 0:
		d.columns = append(d.columns, c)
	case c.chosen:
		d.columns[at] = c
	case !d.columns[at].chosen:
		d.columns[at].typ = commonType(d.columns[at].typ, c.typ)
	}
}

// commonType gives a type for the values of both. Unlike widen it cannot fail: the table has no rows to convert yet, so
// String is always possible.
func commonType(a, b columnType) columnType {
	if wide, ok := widen(a, b); ok {
		return wide
	}
	return columnType{kind: kindString, array: a.array && b.array, nullable: a.nullable}
}

func (d *tablePlan) checkNames(shapes []*schema.Table) error {
	copied := managed.StoredNames(d.spec.Columns, shapes)
	for _, name := range d.spec.Columns {
		if !slices.Contains(copied, name) {
			return fmt.Errorf("columns: no shard has a column %q: correct or remove it", name)
		}
	}
	for _, name := range lists.Keys(d.spec.Types) {
		if !slices.Contains(copied, name) {
			return fmt.Errorf("types: %q is not a copied column: correct it, or add it to columns", name)
		}
	}
	return nil
}

// chooseKeys builds the sort key: the entries of order_by, then the identity, then every column that order_by or
// partition_by reads. With those columns in the key, versions that replace each other are always in the same partition,
// and a query's filter cannot skip a tombstone while it reads the row that the tombstone deletes.
func (d *tablePlan) chooseKeys([]*schema.Table) (err error) {
	for _, entry := range d.spec.OrderBy {
		sql, err := d.keyExpression("order_by", entry)
		if err != nil {
			return err
		}
		d.sortBy(sql)
	}
	if d.spec.PartitionBy != "" {
		if d.partitionBy, err = d.keyExpression("partition_by", d.spec.PartitionBy); err != nil {
			return err
		}
	}
	for _, c := range d.keyColumns() {
		d.sortBy(c.sql())
	}
	for i, c := range d.columns {
		// ClickHouse cannot alter a key column's type, and migrations often widen integer keys, so start at 64 bits.
		if c.key && !c.chosen && c.typ.kind == kindInt {
			d.columns[i].typ.width = 8
		}
	}
	return nil
}

func (d *tablePlan) sortBy(sql string) {
	d.orderBy = lists.AppendNew(d.orderBy, sql)
}

func (d *tablePlan) keyExpression(setting, entry string) (string, error) {
	names := namesOf(d.copied())
	sql, reads, err := translate(entry, names)
	if err != nil {
		return "", fmt.Errorf("%s: %q %w; the copied columns are %q", setting, entry, err, names)
	}
	for _, name := range reads {
		c := &d.columns[d.index(name)]
		if c.typ.array || c.typ.kind == kindFloat {
			return "", fmt.Errorf("%s: %q is a float or an array, which cannot place a row: "+
				"use another column, or give it a Decimal or String in types", setting, name)
		}
		c.key = true
	}
	return sql, nil
}

// versionColumns are in every table whose rows come from the log.
const versionColumns = "_version UInt64, _deleted UInt8, _partition UInt32, _source LowCardinality(String), _key String"

// definition is what follows the name in CREATE TABLE.
func (d *tablePlan) definition(engine, settings string) string {
	lines := append(lists.Map(d.columns, d.declare), versionColumns, markerColumn+" UInt8",
		declareRevision(1, d.columns), "INDEX "+markerIndex)
	if len(d.spec.OrderBy) > 0 {
		// A backfill searches by identity for rows whose sort key has changed. Where identities rise with the sort key,
		// as ids do with time, this index lets it skip most of the table.
		identity := list(d.identityColumns(), column.sql)
		lines = append(lines, "INDEX _identity ("+identity+") TYPE minmax GRANULARITY 1")
	}
	if d.partitionBy != "" {
		engine += "\nPARTITION BY " + d.partitionBy
	}
	return fmt.Sprintf("(\n  %s\n) %s\nORDER BY (%s, %s)\n%s, allow_nullable_key = 1",
		strings.Join(lines, ",\n  "), engine, strings.Join(d.orderBy, ", "), markerColumn, settings)
}
