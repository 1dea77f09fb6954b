package elastic

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// registry is one document of the state index. Reading it by id needs no refresh.
type registry struct {
	Format int         `json:"format"`
	Views  []sink.View `json:"views"`
	// ExpungeAt is when some process should next expunge old versions.
	ExpungeAt time.Time `json:"expunge_at"`
}

func (t *Target) registryPath() string { return "/" + writeAlias(t.names.state()) + "/_doc/registry" }

// readRegistry also gives the query string with which a write succeeds only if no other came between.
func (t *Target) readRegistry(ctx context.Context) (_ *registry, unchanged string, err error) {
	var answer struct {
		SeqNo  int64    `json:"_seq_no"`
		Term   int64    `json:"_primary_term"`
		Source registry `json:"_source"`
	}
	err = t.client.call(ctx, request{method: http.MethodGet, path: t.registryPath(), showReason: true}, &answer)
	if failedWith(err, http.StatusNotFound) && asFailure(err).Type == "" {
		// A proxy's 404 looks the same, and must not pass for a target without views.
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

// editRegistry edits again when another process wrote first.
func (t *Target) editRegistry(ctx context.Context, edit func(*registry) error) error {
	return retry.For(ctx, t.client.retryLimit, func() error {
		r, unchanged, err := t.readRegistry(ctx)
		if err == nil {
			err = edit(r)
		}
		if err == nil {
			err = t.client.call(ctx, request{method: http.MethodPut, path: t.registryPath() + "?" + unchanged, body: r, showReason: true}, nil)
		}
		if failedWith(err, http.StatusConflict) {
			return err
		}
		return retry.Stop(err)
	})
}

func (t *Target) Views(ctx context.Context) ([]sink.View, error) {
	r, _, err := t.readRegistry(ctx)
	if err != nil {
		return nil, err
	}
	return r.Views, nil
}

func (t *Target) viewsStep(verb string, view sink.View, edit func([]sink.View) ([]sink.View, error)) managed.Step {
	return managed.Step{
		Text: fmt.Sprintf("# %s %s in %s", verb, t.names.index(view), t.names.state()),
		Run: func(ctx context.Context) error {
			return t.editRegistry(ctx, func(r *registry) (err error) {
				r.Views, err = edit(r.Views)
				return err
			})
		},
	}
}

func sameGeneration(view sink.View) func(sink.View) bool {
	return func(other sink.View) bool { return other.Name == view.Name && other.Generation == view.Generation }
}

// setFlags copies a view's flags and Keying to its record. Only one generation serves.
func setFlags(views []sink.View, view sink.View) []sink.View {
	for i := range views {
		if recorded := &views[i]; sameGeneration(view)(*recorded) {
			recorded.Serving, recorded.Frozen, recorded.Keying = view.Serving, view.Frozen, view.Keying
		} else if recorded.Name == view.Name && view.Serving {
			recorded.Serving = false
		}
	}
	return views
}
