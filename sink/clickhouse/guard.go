package clickhouse

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// publishGrace is the time that a process gets to replace an analysts' view after a swap or a change of columns,
// before Inspect calls that view wrong.
const publishGrace = 300 * time.Millisecond

var _ managed.Guarded = (*Target)(nil)

// Drifted implements managed.Guarded. A table in a view's place counts too, so that no wait ends while it is there.
func (t *Target) Drifted() bool {
	last, _ := t.verdicts.get()
	return len(last.wrongViews) > 0
}

// Inspect implements managed.Guarded. Its steps look up what to show when they run, so a late one undoes nothing.
func (t *Target) Inspect(ctx context.Context) (found precondition.Failures, steps []managed.Step, err error) {
	views, err := t.readViews(ctx, "")
	if err != nil {
		return nil, nil, err
	}
	first, err := t.judgeIfDue(ctx, views)
	second := first
	if err == nil && len(first.wrongViews) > 0 {
		second, err = t.judgeAfterGrace(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	for _, name := range lists.Keys(second.wrongViews) {
		switch _, lasts := first.wrongViews[name]; {
		case !lasts:
		case second.wrongViews[name].holdsData():
			found.Add(precondition.AnalyticsView, true,
				"a table has taken the place of view "+t.publicName(name), "rename or drop it")
		default:
			found.Add(precondition.AnalyticsView, true, "view "+t.publicName(name)+" is missing, or was redefined",
				"a process with the analytics role puts it back, and `shardstream setup` does too")
			steps = append(steps, t.publishStep(name, "its storage table"))
		}
	}
	return append(found, second.altered...), steps, nil
}

func (t *Target) judgeAfterGrace(ctx context.Context) (reading, error) {
	if err := retry.Sleep(ctx, publishGrace); err != nil {
		return reading{}, err
	}
	views, err := t.readViews(ctx, "")
	if err != nil {
		return reading{}, err
	}
	return t.judge(ctx, views)
}

// wrongViews gives what has each name that should be an analysts' view and is not. During a swap two generations are
// recorded as serving, and either will do. A name is passed over while its view is yet to be replaced or rebuilt.
func (t *Target) wrongViews(views []sink.View, lost map[string]bool, found catalog) map[string]described {
	wrong := map[string]described{}
	serving := lists.Filter(views, func(view sink.View) bool { return view.Serving })
	for _, view := range serving {
		wrong[view.Name] = found.public[view.Name]
	}
	for _, view := range serving {
		st, err := t.storageTableOf(view, found.private[storageName(view)].columns)
		// An error here also fails the view's writes, which report it.
		if err != nil || view.Frozen || lost[view.ID()] || t.shows(found.public[view.Name], st) {
			delete(wrong, view.Name)
		}
	}
	return wrong
}
