package elastic

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// format is the version of the bookkeeping indexes.
const format = 1

func checkFormat(index string, found int) error {
	switch {
	case found == 0:
		return fmt.Errorf("index %s is not the pipeline's: remove it, or rename the pipeline", index)
	case found != format:
		return fmt.Errorf("index %s has format %d and this build reads %d: upgrade shardstream", index, found, format)
	}
	return nil
}

// Prepare gives the steps that create the bookkeeping indexes.
func (t *Target) Prepare(ctx context.Context) ([]managed.Step, error) {
	keyword := object{"type": "keyword"}
	var steps []managed.Step
	for _, wanted := range []struct {
		index      string
		properties object
	}{
		{t.names.deadLetters(), object{"view": keyword, "row": keyword, metadataField: metadataMapping()}},
		{t.names.state(), object{"partition": object{"type": "integer"}}},
	} {
		exists, err := t.checkBookkeeping(ctx, wanted.index)
		if err != nil {
			return nil, err
		}
		if !exists {
			steps = append(steps, t.createBookkeeping(wanted.index, wanted.properties))
			continue
		}
		// A restore can leave the aliases out.
		described, err := t.describeOne(ctx, wanted.index, aliasesPart)
		if err != nil {
			return nil, err
		}
		if alias := writeAlias(wanted.index); !described.has(alias) {
			steps = append(steps, t.client.step(aliasRequest(addHidden(wanted.index, alias))))
		}
	}
	return steps, nil
}

func (t *Target) createBookkeeping(index string, properties object) managed.Step {
	settings := erasureSettings()
	settings["index.number_of_shards"], settings["index.auto_expand_replicas"] = 1, "0-2"
	step := t.createIndex(index, object{
		"settings": settings,
		"mappings": object{"dynamic": false, "_meta": object{"format": format}, "properties": properties},
		"aliases":  hiddenAlias(writeAlias(index)),
	}, defaultTombstoneLife)
	return managed.Step{Text: step.Text, Run: func(ctx context.Context) error {
		if err := step.Run(ctx); !failedAs(err, indexExists) {
			return err
		}
		return nil
	}}
}

func hiddenAlias(name string) object { return object{name: object{"is_hidden": true}} }

func (t *Target) checkBookkeeping(ctx context.Context, index string) (exists bool, err error) {
	var answer map[string]struct {
		Mappings struct {
			Meta struct{ Format int } `json:"_meta"`
		}
	}
	err = t.client.manage(ctx, http.MethodGet, "/"+index+"/_mapping", nil, &answer)
	switch {
	case failedAs(err, indexMissing):
		return false, nil
	case err != nil && (asFailure(err) == nil || failedWith(err, http.StatusNotFound)):
		return false, fmt.Errorf("%w: check search.url and search.ca_file, and that the server runs", err)
	case err != nil:
		return false, err
	}
	return true, checkFormat(index, answer[index].Mappings.Meta.Format)
}

// Create makes the index of a view, with the fields of all the shapes.
func (t *Target) Create(view sink.View, shapes []*schema.Table) ([]managed.Step, error) {
	s, err := parseSpec(view)
	if err != nil {
		return nil, err
	}
	create := func() (managed.Step, error) {
		definition, err := s.definition(shapes, t.client.openSearch.Load())
		if err != nil {
			return managed.Step{}, fmt.Errorf("search.tables.%s: %w", view.Table, err)
		}
		definition["aliases"] = hiddenAlias(t.names.writer(view))
		return t.createIndex(t.names.index(view), definition, s.tombstoneLife()), nil
	}
	planned, err := create()
	if err != nil {
		return nil, err
	}
	// The mappings differ between Elasticsearch and OpenSearch. A target that has not connected yet learns which it has
	// only when the step before this one runs, so the request is built again then.
	planned.Run = func(ctx context.Context) error {
		step, err := create()
		if err != nil {
			return err
		}
		return step.Run(ctx)
	}
	steps := []managed.Step{t.clearIndex(view), planned}
	if view.Marked {
		steps = append(steps, t.Mark(view)...)
	}
	if view.Serving {
		steps = append(steps, t.serve(view))
	}
	return append(steps, t.record(view)), nil
}

// Update moves the alias before it records the flags. If it is interrupted in between, the record still shows the swap
// as pending, and it is done again.
func (t *Target) Update(view sink.View) []managed.Step {
	var steps []managed.Step
	if view.Serving && !view.Frozen {
		steps = append(steps, t.serve(view, addHidden(t.names.index(view), t.names.swapped(view))))
	}
	return append(steps, t.viewsStep("update", view, func(views []sink.View) ([]sink.View, error) {
		if !slices.ContainsFunc(views, sameGeneration(view)) {
			return nil, fmt.Errorf("index %s is no longer recorded: run `shardstream setup`", t.names.index(view))
		}
		return setFlags(views, view), nil
	}))
}

// Drop removes the view's record last, so that an interrupted drop leaves no index that nothing refers to. The server
// removes the alias together with its index.
func (t *Target) Drop(view sink.View) []managed.Step {
	view.Frozen, view.Serving = true, false
	return []managed.Step{
		t.viewsStep("freeze", view, func(views []sink.View) ([]sink.View, error) { return setFlags(views, view), nil }),
		t.deleteIndex(t.names.index(view)),
		t.dropDeadLettersStep(view),
		t.viewsStep("forget", view, func(views []sink.View) ([]sink.View, error) {
			return slices.DeleteFunc(views, sameGeneration(view)), nil
		}),
	}
}

// Destroy deletes the bookkeeping indexes.
func (t *Target) Destroy() []managed.Step {
	return []managed.Step{t.deleteIndex(t.names.deadLetters()), t.deleteIndex(t.names.state())}
}

func (t *Target) deleteIndex(index string) managed.Step {
	return t.client.step(request{method: http.MethodDelete, path: "/" + index + "?ignore_unavailable=true"})
}
