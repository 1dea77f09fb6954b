package elastic

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

const (
	putBackFix = "a process with the search role puts it back, and `shardstream setup` does too"
	rebuildFix = "run `shardstream rebuild search`"
)

var _ managed.Guarded = (*Target)(nil)

// Drifted implements managed.Guarded.
func (t *Target) Drifted() bool { return t.drifted.Load() }

// Inspect implements managed.Guarded.
func (t *Target) Inspect(ctx context.Context) (precondition.Failures, []managed.Step, error) {
	views, err := t.recordedViews(ctx)
	if err != nil || len(views) == 0 {
		return nil, nil, err
	}
	indexes, err := t.describe(ctx, nil, aliasesPart, settingsPart, mappingsPart)
	if err != nil {
		return nil, nil, err
	}
	found, steps := t.judge(views, indexes)
	return found, steps, nil
}

// judge passes over the settings of an index that is not the original, since that is replaced as a whole.
func (t *Target) judge(views []sink.View, indexes map[string]*description) (precondition.Failures, []managed.Step) {
	var found precondition.Failures
	var steps []managed.Step
	report := func(name string, broken []rule) {
		for _, r := range broken {
			fix := putBackFix
			if isStatic(r) {
				fix = rebuildFix
			}
			cause := fmt.Sprintf("index %s has %s=%s: %s", name, r.key, r.value(indexes[name].Settings), r.why)
			found.Add(r.breaks, r.breaks != nil, cause, "%s", fix)
		}
	}
	for _, name := range []string{t.names.state(), t.names.deadLetters()} {
		if index := indexes[name]; index != nil {
			broken := lists.Filter(brokenRules(index.Settings, defaultTombstoneLife), isDynamic)
			report(name, broken)
			steps = append(steps, t.setSafe(name, broken)...)
		}
	}
	for _, view := range views {
		if view.Serving {
			failures, mends := t.judgeAlias(view, views, indexes)
			found, steps = append(found, failures...), append(steps, mends...)
		}
		name := t.names.index(view)
		if !t.isOriginal(view, indexes[name]) {
			continue
		}
		broken := viewRules(view, indexes[name])
		report(name, broken)
		steps = append(steps, t.putBack(view, broken)...)
		for _, r := range brokenMappings(indexes[name].Mappings) {
			found.Add(precondition.SearchDefinition, true,
				fmt.Sprintf("index %s has %s in its mappings: %s", name, r.key, r.why), rebuildFix)
		}
	}
	return found, steps
}

func isStatic(r rule) bool  { return r.breaks == nil || r.breaks == precondition.SearchDefinition }
func isDynamic(r rule) bool { return !isStatic(r) }
func losesRows(r rule) bool { return r.breaks == precondition.SearchRows }

// viewRules gives the rules that a view's index breaks. A spec that cannot be read fails the view's writes instead.
func viewRules(view sink.View, index *description) []rule {
	s, err := parseSpec(view)
	if err != nil {
		return nil
	}
	return brokenRules(index.Settings, s.tombstoneLife())
}

// putBack first records that the view needs a backfill, if it does, since the settings will no longer show it.
func (t *Target) putBack(view sink.View, broken []rule) (steps []managed.Step) {
	index := t.names.index(view)
	if slices.ContainsFunc(broken, losesRows) {
		steps = append(steps, t.client.step(aliasRequest(addHidden(index, t.names.reload(view)))))
	}
	return append(steps, t.setSafe(index, lists.Filter(broken, isDynamic))...)
}

func (t *Target) setSafe(index string, broken []rule) []managed.Step {
	if len(broken) == 0 {
		return nil
	}
	return []managed.Step{
		t.client.step(request{method: http.MethodPut, path: "/" + index + "/_settings", body: safeSettings(broken)}),
	}
}
