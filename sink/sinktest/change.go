package sinktest

import (
	"strings"
	"time"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// Null stands for NULL among the values given to Text.
const Null = "\x00"

// Table describes a table by columns such as "id int8" and "tags text[]", with the type names of pg_type.
// The first column is the shard key and the second the primary key.
func Table(name string, definitions ...string) *schema.Table {
	var columns []schema.Column
	for _, definition := range definitions {
		space := strings.LastIndexByte(definition, ' ')
		typeName, array := strings.CutSuffix(definition[space+1:], "[]")
		columns = append(columns, schema.Column{
			Name: definition[:space], Type: schema.Type{Name: typeName, Modifier: -1, Array: array},
		})
	}
	table, err := schema.NewTable(name, columns, []string{columns[1].Name}, columns[0].Name)
	if err != nil {
		panic(err)
	}
	return table
}

// Text makes a tuple from values in Postgres text.
func Text(values ...string) schema.Tuple {
	tuple := make(schema.Tuple, len(values))
	for i, value := range values {
		if value != Null {
			tuple[i] = []byte(value)
		}
	}
	return tuple
}

// Change is what a target is given for a row of source a in partition 0, by way of the real codec.
// It is a Create if before is nil, a Delete if after is, and else an Update.
func Change(table *schema.Table, version int64, before, after schema.Tuple) *sink.Change {
	record := (&Source{Name: "a"}).Change(table, before, after)
	op, beforeRow, afterRow, err := table.DecodeChange(record.Value, make(schema.Row, 2*len(table.Columns)))
	if err != nil {
		panic(err)
	}
	return &sink.Change{
		Table: record.Table, Op: op, Before: beforeRow, After: afterRow, Key: record.Key, Value: record.Value,
		Source: record.Source, Position: schema.Position{Commit: schema.LSN(version)}, Version: version,
	}
}

func encode(source string, commit schema.LSN, table *schema.Table, op schema.Op, before, after schema.Tuple) []byte {
	var origin schema.Origin
	origin.Set(source, uint32(commit), commit, time.Unix(1_700_000_000, 0))
	return table.AppendChange(nil, op, before, after, origin)
}
