package admin

import (
	"fmt"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// tableNotes lists what an operator should know of a relation that is captured.
func tableNotes(shape *source.Shape) (notes []string) {
	if now := config.TableName(shape.Schema, shape.Relation); shape.Kind != schema.PerSchema && now != shape.Name {
		notes = append(notes, renamedNote(shape.Name, now))
	}
	for _, c := range shape.Columns {
		switch {
		case c.Generated == "v":
			notes = append(notes, fmt.Sprintf("table %s: virtual column %q is left out of every target: Postgres does not stream such columns", shape.Name, c.Name))
		case c.Withheld:
			notes = append(notes, fmt.Sprintf("table %s: generated column %q is left out of every target: Postgres streams such columns from version 18", shape.Name, c.Name))
		}
	}
	return notes
}

func renamedNote(table, now string) string {
	return fmt.Sprintf("table %s has been renamed to %s, and is still captured under its old name: "+
		"to have targets use the new one, change it in the file and run `shardstream setup`", table, now)
}

func goneNote(table string) string {
	return "table " + table + " is gone from every shard, so its views are empty: take it out of the file, and run `shardstream setup`"
}
