package elastic

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// registry is the document of the state index that lists the views. It is read by id, which needs no refresh.
type registry struct {
	Format int         `json:"format"`
	Views  []sink.View `json:"views"`
	// Witnesses is by view ID.
	Witnesses map[string][]witness `json:"witnesses,omitempty"`
	// ExpungeAt is when some process should next expunge old versions.
	ExpungeAt time.Time `json:"expunge_at"`
}

func (t *Target) registryPath() string { return "/" + writeAlias(t.names.state()) + "/_doc/registry" }

// readRegistry also gives the query parameters that make a write conditional on the document being unchanged since.
func (t *Target) readRegistry(ctx context.Context) (_ *registry, unchanged string, err error) {
	var answer struct {
		SeqNo  int64    `json:"_seq_no"`
		Term   int64    `json:"_primary_term"`
		Source registry `json:"_source"`
	}
	err = t.client.manage(ctx, http.MethodGet, t.registryPath(), nil, &answer)
	if failedWith(err, http.StatusNotFound) && asFailure(err).Type == "" {
		// The document does not exist yet. A proxy's 404 looks the same, though, and must not be taken for a target
		// with no views, so check that the index is there.
		if _, err := t.checkBookkeeping(ctx, t.names.state()); err != nil {
			return nil, "", err
		}
		return &registry{Format: format, ExpungeAt: time.Now().Add(expungeEvery)}, "op_type=create", nil
	}
	if err != nil {
		return nil, "", err
	}
	unchanged = fmt.Sprintf("if_seq_no=%d&if_primary_term=%d", answer.SeqNo, answer.Term)
	return &answer.Source, unchanged, checkFormat(t.names.state(), answer.Source.Format)
}

// editRegistry reads, edits and writes the registry, and starts over if another process wrote it in between.
func (t *Target) editRegistry(ctx context.Context, edit func(*registry) error) error {
	return retry.For(ctx, t.client.retryLimit, func() error {
		r, unchanged, err := t.readRegistry(ctx)
		if err == nil {
			err = edit(r)
		}
		if err == nil {
			err = t.client.manage(ctx, http.MethodPut, t.registryPath()+"?"+unchanged, r, nil)
		}
		if failedWith(err, http.StatusConflict) {
			return err
		}
		return retry.Stop(err)
	})
}

// recordedViews is Views for a caller that does not need to know which are lost.
func (t *Target) recordedViews(ctx context.Context) ([]sink.View, error) {
	r, _, err := t.readRegistry(ctx)
	if err != nil {
		return nil, err
	}
	return r.Views, nil
}

// record is the step that lists a view, in place of any with its name and generation.
func (t *Target) record(view sink.View) managed.Step {
	return t.viewsStep("record", view, func(views []sink.View) ([]sink.View, error) {
		return setFlags(append(slices.DeleteFunc(views, sameGeneration(view)), view), view), nil
	})
}

// viewsStep is a step that edits the list of views. The verb and the view only describe it.
func (t *Target) viewsStep(verb string, view sink.View, edit func([]sink.View) ([]sink.View, error)) managed.Step {
	return managed.Step{
		Text: fmt.Sprintf("# %s %s in %s", verb, t.names.index(view), t.names.state()),
		Run: func(ctx context.Context) error {
			return t.editRegistry(ctx, func(r *registry) (err error) {
				r.Views, err = edit(r.Views)
				ids := lists.Map(r.Views, sink.View.ID)
				maps.DeleteFunc(r.Witnesses, func(id string, _ []witness) bool { return !slices.Contains(ids, id) })
				return err
			})
		},
	}
}

func sameGeneration(view sink.View) func(sink.View) bool {
	return func(other sink.View) bool { return other.Name == view.Name && other.Generation == view.Generation }
}

// setFlags copies a view's flags and Keying to its record. If the view serves, its other generations stop serving.
func setFlags(views []sink.View, view sink.View) []sink.View {
	for i := range views {
		if recorded := &views[i]; sameGeneration(view)(*recorded) {
			recorded.Serving, recorded.Frozen, recorded.Keying = view.Serving, view.Frozen, view.Keying
			recorded.Marked = view.Marked
		} else if recorded.Name == view.Name && view.Serving {
			recorded.Serving = false
		}
	}
	return views
}
