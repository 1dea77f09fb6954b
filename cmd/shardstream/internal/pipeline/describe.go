package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// Shapes lists the distinct shapes of each table. A table has several while a migration has reached only some shards.
type Shapes map[string][]*schema.Table

// Add records a shape under its table's name, and tells whether it is new.
func (s Shapes) Add(shape *schema.Table) bool {
	same := func(known *schema.Table) bool { return known.Version() == shape.Version() }
	if slices.ContainsFunc(s[shape.Name], same) {
		return false
	}
	s[shape.Name] = append(s[shape.Name], shape)
	return true
}

// Description is what the shards' catalogues say of some tables.
type Description struct {
	// Shapes has those of the relations that can be captured.
	Shapes Shapes
	// problems gives the reason for each table with a relation that cannot be captured.
	problems map[string]error
	// unanswered joins the errors of the shards that could not be read.
	unanswered error
}

// Describe reads some tables' definitions from all shards. For no tables it asks none.
func (p *Pipeline) Describe(ctx context.Context, tables []string) Description {
	type answer struct {
		shard     *source.Shard
		catalogue source.Catalogue
		err       error
	}
	d := Description{Shapes: Shapes{}, problems: map[string]error{}}
	if len(tables) == 0 {
		return d
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	ask := func(shard *source.Shard) answer {
		catalogue, err := shard.Describe(ctx, p.Config, source.Pick{Tables: tables})
		return answer{shard, catalogue, err}
	}
	for _, a := range parallel.Map(p.ShardList(), ask) {
		d.unanswered = errors.Join(d.unanswered, blame.On("shard "+a.shard.Name, a.err))
		for table, relations := range a.catalogue {
			for _, relation := range relations {
				if a.shard.Captures(p.Config, table) {
					d.add(a.shard.Name, relation)
				}
			}
		}
	}
	return d
}

func (d Description) add(shard string, relation *source.Shape) {
	shape, err := relation.Table()
	if relation.Problem != "" {
		err = errors.New(relation.Problem)
	}
	if err == nil {
		d.Shapes.Add(shape)
	} else if d.problems[relation.Name] == nil {
		d.problems[relation.Name] = fmt.Errorf("table %s on shard %s: %w", relation.Label(), shard, err)
	}
}

// AgreedKey describes how a view's rows are now identified, and its Form, as a string to compare with an earlier one.
// It is empty while the shards disagree, as during a migration, or while any shard's definition is unknown.
func (d Description) AgreedKey(ctx context.Context, target managed.Target, view sink.View) string {
	var keys, forms []string
	for _, view.Table = range view.AllTables() {
		wanted, err := wantedForm(ctx, target, view, d.Shapes)
		keys, forms = append(keys, d.agreedIdentity(view.Table)), lists.AppendNew(forms, wanted.Form)
		if err != nil || slices.Contains(keys, "") || len(forms) > 1 {
			return ""
		}
	}
	return fmt.Sprint(keys, forms)
}

func (d Description) agreedIdentity(table string) (key string) {
	if d.unanswered != nil || d.problems[table] != nil {
		return ""
	}
	for i, shape := range d.Shapes[table] {
		own := fmt.Sprintf("%s %q %q", shape.Kind, shape.ShardKey, shape.PrimaryKey)
		for _, column := range shape.Identity() {
			own += " " + shape.Columns[column].Type.Name
		}
		if i > 0 && own != key {
			return ""
		}
		key = own
	}
	if slices.ContainsFunc(d.Shapes[table], func(shape *schema.Table) bool { return shape.NullableKey }) {
		key += " nullable"
	}
	return key
}

// RenamedNote is what check and status say of a captured table that has been renamed.
func RenamedNote(table, newName string) string {
	return fmt.Sprintf("table %s has been renamed to %s, and is still captured under its old name: "+
		"to have targets use the new one, change it in the file and run `shardstream setup`", table, newName)
}

// GoneNote is what check and status say of a table that the configuration names and no shard has any more.
func GoneNote(table string) string {
	return "table " + table + " is gone from every shard, so its views are empty: " +
		"take it out of the file, and run `shardstream setup`"
}
