package starter

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/shardindex"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/form"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/selection"
	"github.com/shardstream/shardstream/internal/source"
)

// addUniqueIndexes offers a global index for each unique index that lacks the shard key, and so holds only within one
// shard. It leaves out row keys, which the pipeline compares between shards by itself.
func (d *decision) addUniqueIndexes(ctx context.Context, f *fleet) error {
	entries := lists.Filter(d.entries, func(e *entry) bool {
		return e.kind != skip && e.kind != reference && !e.perTenant && e.table.capturable() &&
			!IsMigrations(e.table.relation)
	})
	byShard := lists.Group(entries, func(e *entry) int { return e.table.copies[0].shard })
	found, err := askAll(ctx, f, func(ctx context.Context, shard int) ([]shardindex.Index, error) {
		shapes := lists.Map(byShard[shard], func(e *entry) *source.Shape { return e.table.copies[0].Shape })
		return shardindex.Read(ctx, f.shards[shard], shapes)
	})
	byTable := lists.Group(slices.Concat(found...), func(i shardindex.Index) string { return i.Table })
	for _, e := range entries {
		for _, own := range byTable[e.table.name()] {
			d.offerUnique(e, own)
		}
	}
	return err
}

func (d *decision) offerUnique(e *entry, own shardindex.Index) {
	isRowKey := own.Predicate == "true" && slices.Equal(lists.Union(own.Equal), lists.Union(e.table.rowKey())) &&
		len(own.Equal) == len(own.Parts)
	if isRowKey || slices.Contains(own.Equal, e.shardKey) {
		return
	}
	if err := e.cannotIndex(own); err != nil {
		d.note("Index %s of table %s is unique only within each shard, and %v.", own.Name, own.Table, err)
		return
	}
	offered := index{Index: config.Index{
		Table: own.Table, Columns: own.Part.Columns, Normalize: own.Normalize, Unique: true, Where: own.Part.Where,
	}, remark: "like " + own.Name + "; claim a key before you write it"}
	if own.Stricter {
		offered.remark += "; the normalisers apply to all its columns"
	}
	d.indexes = append(d.indexes, offered)
}

func (e *entry) cannotIndex(own shardindex.Index) error {
	table, err := e.table.copies[0].Table()
	if err == nil {
		err = own.Fits(table)
	}
	for _, name := range own.Columns {
		switch {
		case err != nil:
		case e.isSecret(name) || !e.table.streams(name):
			err = fmt.Errorf("its column %s is not published", name)
		case len(own.Normalize) == 0 && slices.Contains(own.Equal, name):
			_, err = form.Of(table.Columns[table.Index(name)])
		}
	}
	return err
}

// keyColumnText writes a value of a key in its shortest form.
func keyColumnText(c config.KeyColumn) string {
	if c.IsWhole() {
		return value(c.Column)
	}
	return fmt.Sprintf("{column: %s, path: %s}", value(c.Column), list(c.Path))
}

func whereText(where selection.Where) string {
	return "{" + lists.Join(lists.Keys(where), ", ", func(column string) string {
		return mappingKey(column) + ": " + conditionText(where[column])
	}) + "}"
}

func conditionText(c selection.Condition) string {
	if c.Not == nil && !c.HasRange() {
		return valuesText(c.In)
	}
	var parts []string
	for name, values := range map[string]selection.Values{"in": c.In, "not": c.Not} {
		if values != nil {
			parts = append(parts, name+": "+valuesText(values))
		}
	}
	for name, bound := range map[string]*string{"gt": c.Gt, "gte": c.Gte, "lt": c.Lt, "lte": c.Lte} {
		if bound != nil {
			parts = append(parts, name+": "+value(*bound))
		}
	}
	return "{" + strings.Join(lists.Union(parts), ", ") + "}"
}

func valuesText(values selection.Values) string {
	text := lists.Join(values, ", ", func(v *string) string {
		if v == nil {
			return "null"
		}
		return value(*v)
	})
	if len(values) == 1 {
		return text
	}
	return "[" + text + "]"
}
