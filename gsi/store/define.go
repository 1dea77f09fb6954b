package store

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/selection"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

var (
	_ managed.Selective = (*Store)(nil)
	_ managed.Formed    = (*Store)(nil)
)

// Wanted implements managed.Target. A store that is retiring wants no index.
func (s *Store) Wanted(table string) (indexes []string, exact bool) {
	active := slices.Contains(s.config.ActiveStores(), s.ShortName)
	return lists.Filter(s.config.IndexNames(), func(name string) bool {
		return active && slices.Contains(s.config.GSI.Indexes[name].Tables(), table)
	}), true
}

// Selection implements managed.Selective.
func (s *Store) Selection(view sink.View) selection.Selection {
	return selection.New(index.SpecOf(s.config.GSI.Indexes[view.Name], view.Table).Where, nil, "")
}

// Define implements managed.Target.
func (s *Store) Define(_ context.Context, view *sink.View, shapes []*schema.Table) (err error) {
	configured := s.config.GSI.Indexes[view.Name]
	spec := index.SpecOf(configured, view.Table)
	spec.Store, spec.Stores = s.ShortName, s.config.ActiveStores()
	if view.Form, err = formOf(spec, shapes); err != nil {
		return fmt.Errorf("index %s: %w", view.Name, err)
	}
	// An included column may be in a migration that has reached only some shards.
	for _, column := range spec.Include {
		if !slices.ContainsFunc(shapes, func(table *schema.Table) bool { return table.Find(column) >= 0 }) {
			return fmt.Errorf("index %s: table %s has no captured column %q to include: correct the name, or add it",
				view.Name, view.Table, column)
		}
	}
	if view.Columns = slices.Concat(spec.KeyNames(), spec.OrderBy, spec.Include); len(spec.From) > 0 {
		view.Tables = configured.Tables()
	}
	view.Spec, err = json.Marshal(spec)
	return err
}

// formOf gives the Form that all the shapes call for.
func formOf(spec index.Spec, shapes []*schema.Table) (agreed string, _ error) {
	for _, shape := range shapes {
		forms, err := spec.FormsOf(shape)
		if err == nil {
			err = spec.RequireSortable(shape)
		}
		if err != nil {
			return "", err
		}
		if agreed != "" && agreed != forms.Encode() {
			return "", fmt.Errorf("its columns in table %s compare differently on different shards: "+
				"give them the same type, collation and labels on all", shape.Name)
		}
		agreed = forms.Encode()
	}
	return agreed, nil
}

// KeepsText implements managed.Formed.
func (s *Store) KeepsText(view sink.View) bool {
	d, err := index.Parse(view)
	return err == nil && d.Forms.KeepText()
}
