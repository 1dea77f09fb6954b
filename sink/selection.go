package sink

import (
	"fmt"

	"github.com/shardstream/shardstream/internal/selection"
	"github.com/shardstream/shardstream/schema"
)

// selector applies a view's Selection to the changes of one shape.
type selector struct {
	*selection.Selector
	masked *shape
}

// seenBy gives the shape as a view sees it, and notes the view's selector if it has one.
func (s *shape) seenBy(v *view, maskKey string) (*schema.Table, error) {
	if v.Selection.IsZero() {
		return s.table, nil
	}
	bound, err := v.Selection.Bind(s.table, maskKey)
	if err != nil {
		return nil, CannotFollow(fmt.Sprintf("%s is paused: %v", v.Name, err))
	}
	s.selectors[v] = &selector{bound, newShape(bound.Table)}
	return bound.Table, nil
}

// apply gives the change as the view sees it, or nil if it does not concern the view. A row that comes to satisfy the
// filter is created, and one that ceases to is deleted. A nil selector changes nothing.
func (s *selector) apply(change *Change) *Change {
	if s == nil {
		return change
	}
	holds := s.Holds(change.After)
	// mayHave is whether the view can have the row from an earlier change, which no sweep is about to remove.
	mayHave := change.KeyOnly() || change.Repair != nil || s.Holds(change.Before)
	switch {
	case !holds && !mayHave:
		return nil
	case !s.Masks() && (holds || change.After == nil) && (mayHave || change.Before == nil):
		return change
	}
	seen := *change
	switch {
	case !holds && change.Before == nil:
		seen.Op, seen.Before, seen.After = schema.Delete, identityOf(change.Table, change.After), nil
	case !holds:
		seen.Op, seen.After = schema.Delete, nil
	case !mayHave && change.Before != nil:
		seen.Op, seen.Before = schema.Create, nil
	}
	if s.Masks() {
		seen.Table, seen.Value = s.masked.on(change.Source), nil
		seen.Before, seen.After = s.Masked(seen.Before), s.Masked(seen.After)
	}
	return &seen
}

// identityOf gives a row with NULL in all columns but those of its identity.
func identityOf(table *schema.Table, row schema.Row) schema.Row {
	identity := make(schema.Row, len(row))
	for _, i := range table.Identity() {
		identity[i] = row[i]
	}
	return identity
}
