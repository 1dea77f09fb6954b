package pipeline

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// wantedForm gives a view with the Form that its table's shapes now call for.
func wantedForm(ctx context.Context, target managed.Target, view sink.View, shapes Shapes) (sink.View, error) {
	wanted := sink.View{Name: view.Name, Table: view.Table}
	names, _ := target.Wanted(view.Table)
	if _, formed := target.(managed.Formed); !formed || !slices.Contains(names, view.Name) {
		return view, nil
	}
	err := target.Define(ctx, &wanted, shapes[view.Table])
	return wanted, err
}

// IsReformed tells whether a view is the next generation of one of a target's views that has another Form.
func IsReformed(target managed.Target, view sink.View, views []sink.View) bool {
	return !view.Serving && slices.ContainsFunc(views, func(old sink.View) bool {
		return old.Serving && old.Name == view.Name && old.Generation+1 == view.Generation &&
			managed.NeedsReform(target, old, view)
	})
}

// addFormChanges looks at the views that the first release made, which have no Form and match printed text.
// One that stores the same under its Form only has to record it. Any other is wrong until setup has it rebuilt.
// That is not done here, since a process of the first release would fill the new generation with text as well.
func (p *Pipeline) addFormChanges(ctx context.Context, target managed.Target, views []sink.View, changes *ViewChanges) {
	_, formed := target.(managed.Formed)
	formless := lists.Filter(views, func(view sink.View) bool {
		isLater := func(other sink.View) bool { return other.Name == view.Name && other.Generation > view.Generation }
		return formed && view.Form == "" && view.Serving && view.Marked && !view.Lost && !view.Frozen &&
			!slices.ContainsFunc(views, isLater)
	})
	found := p.Describe(ctx, lists.Union(lists.Map(formless, func(view sink.View) string { return view.Table })))
	for _, view := range formless {
		if found.unanswered != nil || len(found.Shapes[view.Table]) == 0 {
			continue
		}
		switch wanted, err := wantedForm(ctx, target, view, found.Shapes); {
		case err != nil:
			changes.Formless.Add(precondition.IndexForm, true, err.Error(), "then run `shardstream setup`")
		case managed.NeedsReform(target, view, wanted):
			changes.Formless.Add(precondition.IndexForm, true,
				view.Name+" matches printed text, so it misses values that the shards count as equal",
				"once every process has this release, run `shardstream setup`, which rebuilds it while it serves")
		case wanted.Form != "":
			view.Form = wanted.Form
			changes.Update = append(changes.Update, view)
		}
	}
}
