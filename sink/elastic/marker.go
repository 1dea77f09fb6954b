package elastic

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// A view's marker is no document: users would find one, and if an alias hid it from them, their delete-by-query would
// spare it too. It is an alias, whose name is a hash of the index's identifiers. An index that is created again lacks
// it, and a restored one has other identifiers. That documents were deleted shows in the view's witnesses.

const (
	indexUUID = "index.uuid"
	// historyUUID is set anew when a snapshot is restored over an existing index, which keeps its indexUUID.
	historyUUID = "index.history.uuid"
)

var _ managed.Marker = (*Target)(nil)

func (n names) marker(view sink.View, index *description) string {
	return n.writer(view) + ".MARK-" + hash(fmt.Sprint(index.Settings[indexUUID], "/", index.Settings[historyUUID]))[:8]
}

// reload is the alias which records that a view's index has had a setting under which rows can be lost.
func (n names) reload(view sink.View) string { return n.writer(view) + ".RELOAD" }

// isOriginal tells whether this is the very index that was created for the view.
func (t *Target) isOriginal(view sink.View, index *description) bool {
	return index.has(t.names.writer(view)) && (!view.Marked || index.has(t.names.marker(view, index)))
}

// Views lists the recorded views, and finds out which of them are lost.
func (t *Target) Views(ctx context.Context) ([]sink.View, error) {
	r, _, err := t.readRegistry(ctx)
	if err != nil || len(r.Views) == 0 {
		t.drifted.Store(false)
		return nil, err
	}
	indexes, err := t.describe(ctx, nil, aliasesPart, settingsPart)
	if err != nil {
		return nil, err
	}
	found, mends := t.judge(r.Views, indexes)
	// A wrong alias counts even if only an operator can put it back, since users are not reading the view.
	t.drifted.Store(len(mends) > 0 || slices.ContainsFunc(found, func(failure precondition.Failure) bool {
		return failure.Precondition == precondition.SearchAlias
	}))
	t.searchPipelines.Store(slices.ContainsFunc(r.Views, func(view sink.View) bool {
		index := indexes[t.names.index(view)]
		return index != nil && index.Settings[searchPipeline] != nil
	}))
	emptied, err := t.emptied(ctx, r)
	if err != nil {
		return nil, err
	}
	hasDeadLetters := indexes[t.names.deadLetters()].has(writeAlias(t.names.deadLetters()))
	for i := range r.Views {
		view := &r.Views[i]
		index := indexes[t.names.index(*view)]
		switch {
		case view.Frozen && !view.Serving: // it is being dropped
		case !t.isOriginal(*view, index):
			view.Lost, view.KeepsRows = true, false
		// Without its dead letters, nothing says which rows the view lacks.
		case emptied[view.ID()], index.has(t.names.reload(*view)), !hasDeadLetters,
			slices.ContainsFunc(viewRules(*view, index), losesRows):
			view.Lost, view.KeepsRows = true, true
		}
	}
	return r.Views, nil
}

// Mark implements managed.Marker. The writer finds the witnesses by itself.
func (t *Target) Mark(view sink.View) []managed.Step {
	index := t.names.index(view)
	return []managed.Step{{Text: "# give " + index + " an alias that a copy would not match",
		Run: func(ctx context.Context) error {
			described, err := t.describeOne(ctx, index, settingsPart)
			if err != nil {
				return err
			}
			return t.client.step(aliasRequest(addHidden(index, t.names.marker(view, described)))).Run(ctx)
		},
	}}
}

// Replace implements managed.Marker. If the index is still the original, the new view takes it over, so that users go
// on finding what is left while the backfill replaces and sweeps it. A copy is deleted, since its versions could be
// offsets of another topic.
func (t *Target) Replace(lost, view sink.View, shapes []*schema.Table) ([]managed.Step, error) {
	index, forget := t.names.index(view), t.dropDeadLettersStep(lost)
	if !lost.KeepsRows {
		steps, err := t.Create(view, shapes)
		return append(steps, forget), err
	}
	view.KeepsRows = true
	putBack := managed.Step{Text: "# put back the settings of " + index, Run: func(ctx context.Context) error {
		described, err := t.describeOne(ctx, index, settingsPart)
		if err != nil {
			return err
		}
		return managed.Run(ctx, t.putBack(lost, viewRules(lost, described)))
	}}
	steps := []managed.Step{putBack, t.client.step(aliasRequest(addHidden(index, t.names.writer(view))))}
	return slices.Concat(steps, t.Mark(view), []managed.Step{
		t.record(view), t.client.step(aliasRequest(removeAliases(index, t.names.writer(lost)+"*"))), forget,
	}), nil
}
