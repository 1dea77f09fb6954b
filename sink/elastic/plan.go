package elastic

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/selection"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// Wanted implements managed.Target. A table's view has the table's name.
func (t *Target) Wanted(table string) (views []string, exact bool) {
	return managed.WantedByTable(table, t.config.Table, t.config.Tables)
}

// Selection implements managed.Selective.
func (t *Target) Selection(view sink.View) selection.Selection {
	entry, _ := t.config.Table(view.Table)
	return selection.New(entry.Where, entry.Mask, t.maskKey)
}

// Define implements managed.Target.
func (t *Target) Define(ctx context.Context, view *sink.View, shapes []*schema.Table) error {
	return blame.On("search.tables."+view.Table, t.define(ctx, view, shapes))
}

func (t *Target) define(ctx context.Context, view *sink.View, shapes []*schema.Table) (err error) {
	configured, _ := t.config.Table(view.Table)
	view.Columns = slices.Sorted(slices.Values(configured.Columns))
	s := &spec{Columns: view.Columns, Mappings: configured.Mappings, Settings: flatSettings("", configured.Settings)}
	if view.Spec, err = json.Marshal(s); err != nil {
		return fmt.Errorf("mappings and settings must be expressible in JSON: %w", err)
	}
	if s, err = parseSpec(*view); err != nil {
		return err
	}
	if err := errors.Join(s.checkColumns(shapes), s.checkOptions(), t.checkAlias(ctx, view.Table)); err != nil {
		return err
	}
	definition, err := s.definition(shapes, t.client.openSearch.Load())
	if err != nil || len(s.Mappings)+len(s.Settings) == 0 {
		return err
	}
	return t.simulate(ctx, *view, definition)
}

func (s *spec) checkColumns(shapes []*schema.Table) error {
	for _, table := range shapes {
		if err := s.checkReferences(table); err != nil {
			return err
		}
	}
	names := managed.StoredNames(s.Columns, shapes)
	for _, column := range s.Columns {
		if !slices.Contains(names, column) {
			return fmt.Errorf("no shard has column %q: correct it, or take it out of columns", column)
		}
	}
	copies := references(s.Mappings, "copy_to")
	for _, name := range slices.Sorted(maps.Keys(s.properties())) {
		mapping, ok := s.properties()[name].(object)
		if !ok {
			return fmt.Errorf("mappings.properties.%s must be a mapping, like {type: keyword}", name)
		}
		if !slices.Contains(names, name) && !slices.Contains(copies, name) && typeOf(mapping) != "alias" {
			return fmt.Errorf("mappings.properties.%s is no stored column, alias or target of copy_to: "+
				"correct it, or add the column", name)
		}
	}
	return nil
}

// checkOptions refuses mappings and settings that the server would accept but that would break a guarantee.
func (s *spec) checkOptions() error {
	if properties, given := s.Mappings["properties"]; given && s.properties() == nil && properties != nil {
		return errors.New("mappings.properties must map column names to their mappings")
	}
	switch broken := brokenRules(s.settings(), leastTombstoneLife); {
	case len(broken) == 0:
	case broken[0].key == gcDeletes:
		return fmt.Errorf("raise %s to %s or more, with a unit: %s", gcDeletes, leastTombstoneLife, broken[0].why)
	default:
		return fmt.Errorf("remove %s: %s", broken[0].key, broken[0].why)
	}
	for _, r := range mappingRules {
		if _, given := s.Mappings[r.key]; given {
			return fmt.Errorf("remove %s: %s", r.key, r.why)
		}
	}
	return nil
}

// simulate has the server validate an index's definition without creating it. If the login may not simulate, the
// mistake shows later, when the index is created.
func (t *Target) simulate(ctx context.Context, view sink.View, definition object) error {
	template := object{
		"index_patterns": []string{t.names.index(view)}, "priority": math.MaxInt32, "template": definition,
	}
	err := t.client.manage(ctx, http.MethodPost, "/_index_template/_simulate", template, nil)
	switch {
	case failedWith(err, http.StatusForbidden):
		return nil
	case failedWith(err, http.StatusBadRequest):
		return fmt.Errorf("correct its mappings or settings: %w", err)
	}
	return err
}
