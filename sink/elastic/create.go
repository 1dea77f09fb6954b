package elastic

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// createIndex is the step that makes an index, whatever the cluster's templates say.
//
// A server refuses a setting that it does not know, so the safe values cannot all be given beforehand. Instead the
// step looks at what the new index has got, and if that breaks a rule, makes it again with those rules' values.
func (t *Target) createIndex(index string, definition object, tombstoneLife string) managed.Step {
	put := func() managed.Step {
		return t.client.step(request{method: http.MethodPut, path: "/" + index, body: definition})
	}
	return managed.Step{Text: put().Text, Run: func(ctx context.Context) error {
		if err := put().Run(ctx); err != nil {
			return err
		}
		made, err := t.describeOne(ctx, index, settingsPart, mappingsPart)
		if err != nil {
			return err
		}
		settings, mappings := definition["settings"].(object), definition["mappings"].(object)
		broken, brokenMapped := brokenRules(made.Settings, tombstoneLife), brokenMappings(made.Mappings)
		if len(broken)+len(brokenMapped) == 0 {
			return nil
		}
		maps.Copy(settings, safeSettings(broken))
		for _, r := range brokenMapped {
			mappings[r.key] = r.safe
		}
		err = managed.Run(ctx, []managed.Step{t.deleteIndex(index), put()})
		if failedWith(err, http.StatusBadRequest) && settings[replicationType] != nil {
			delete(settings, replicationType) // a cluster with remote storage allows only segment replication
			err = put().Run(ctx)
		}
		return err
	}}
}

// clearIndex is the step that deletes the index of a view, and any other of its table that is not recorded. Those are
// left when the state index is deleted or restored, and would keep deleted rows for ever.
func (t *Target) clearIndex(view sink.View) managed.Step {
	step := t.deleteIndex(t.names.index(view))
	return managed.Step{Text: step.Text, Run: func(ctx context.Context) error {
		var indexes map[string]any
		path := fmt.Sprintf("/%s*/_settings/%s?expand_wildcards=all", t.names.indexPrefix(view.Name), indexUUID)
		if err := t.client.manage(ctx, http.MethodGet, path, nil, &indexes); err != nil || len(indexes) == 0 {
			return err
		}
		r, _, err := t.readRegistry(ctx)
		if err != nil {
			return err
		}
		steps, recorded := []managed.Step{step}, lists.Map(r.Views, t.names.index)
		for index := range indexes {
			if t.names.isIndexOf(view.Name, index) && !slices.Contains(recorded, index) {
				steps = append(steps, t.deleteIndex(index))
			}
		}
		return managed.Run(ctx, steps)
	}}
}

func addHidden(index, alias string) object {
	return object{"add": object{"index": index, "alias": alias, "is_hidden": true}}
}

// removeAliases leaves out must_exist. With it, even if it is false, OpenSearch does not expand the pattern.
func removeAliases(index, pattern string) object {
	return object{"remove": object{"index": index, "alias": pattern}}
}

func aliasRequest(actions ...object) request {
	return request{method: http.MethodPost, path: "/_aliases", body: object{"actions": actions}}
}
