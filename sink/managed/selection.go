package managed

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/selection"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// Selective is a Target whose configuration has where or mask. It only has to say which: the consumer, Plan and Audit
// apply them.
type Selective interface {
	// Selection gives that of a wanted view, which has its name and its table.
	Selection(view sink.View) selection.Selection
}

// define is Target.Define, with the view's Selection. exact is as in Target.Wanted.
func define(ctx context.Context, target Target, view *sink.View, shapes []*schema.Table, exact bool) error {
	if selective, ok := target.(Selective); ok {
		view.Selection = selective.Selection(*view)
	}
	if err := view.Selection.Check(shapes, exact); err != nil {
		return fmt.Errorf("%s: %w", view.Name, err)
	}
	err := target.Define(ctx, view, view.Selection.Shapes(shapes))
	if len(view.Columns) > 0 {
		view.Columns = lists.AppendNew(slices.Clip(view.Columns), lists.Keys(view.Selection.Where)...)
	}
	return err
}

// Audit is Target.Audit for the shards' own shapes and rows, to which it applies the view's Selection.
func Audit(
	ctx context.Context, target Target, view sink.View, shapes []*schema.Table, maskKey string,
) (Auditor, error) {
	if view.Selection.IsZero() {
		return target.Audit(ctx, view, shapes)
	}
	for _, shape := range shapes {
		if _, err := view.Selection.Bind(shape, maskKey); err != nil {
			return nil, fmt.Errorf("%s: %w", view.Name, err)
		}
	}
	auditor, err := target.Audit(ctx, view, view.Selection.Shapes(shapes))
	return &selectingAuditor{Auditor: auditor, view: view, maskKey: maskKey}, err
}

type selectingAuditor struct {
	Auditor
	view      sink.View
	maskKey   string
	selectors Bindings[*selection.Selector]
}

func (a *selectingAuditor) Expect(table *schema.Table, row schema.Row) (Item, bool) {
	return FirstExpected(a, table, row)
}

func (a *selectingAuditor) AppendExpected(items []Item, table *schema.Table, row schema.Row) []Item {
	s, err := a.selectors.Get(a.view, table, func() (*selection.Selector, error) {
		return a.view.Selection.Bind(table, a.maskKey)
	})
	if err != nil || !s.Holds(row) {
		return items
	}
	if s.Masks() {
		table, row = s.Table.On(table.Shard()), s.Masked(row)
	}
	return AppendExpected(items, a.Auditor, table, row)
}

func (a *selectingAuditor) Page(
	ctx context.Context, after string, limit int, visit func(Item, string),
) (string, error) {
	return Page(ctx, a.Auditor, after, limit, visit)
}
