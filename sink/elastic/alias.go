package elastic

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// swapped is the hidden alias that an index gets in the same request as the alias that users query. A swap moves that
// alias before it records the move, and this tells such a move from one made by hand.
func (n names) swapped(view sink.View) string { return n.writer(view) + ".SWAPPED" }

// serve moves the alias that users query from the pipeline's indexes to a view's, atomically with further actions.
func (t *Target) serve(view sink.View, further ...object) managed.Step {
	alias := t.names.alias(view.Name)
	return t.client.step(aliasRequest(append([]object{
		removeAlias(t.names.all(), alias), {"add": object{"index": t.names.index(view), "alias": alias}},
	}, further...)...))
}

func removeAlias(index, alias string) object {
	return object{"remove": object{"index": index, "alias": alias, "must_exist": false}}
}

// judgeAlias checks that the alias of a serving view shows all of the right index, and nothing else. The steps take it
// off other indexes, and delete none.
func (t *Target) judgeAlias(
	view sink.View, views []sink.View, indexes map[string]*description,
) (found precondition.Failures, steps []managed.Step) {
	alias := t.names.alias(view.Name)
	if indexes[alias] != nil {
		return precondition.Failures{nameTaken(alias)}, nil
	}
	view = t.lastSwapped(view, views, indexes)
	name := t.names.index(view)
	others := lists.Filter(lists.Keys(indexes), func(index string) bool {
		return index != name && indexes[index].has(alias)
	})
	removals := lists.Map(others, func(index string) object { return removeAlias(index, alias) })
	// An index that is not the original gets the alias when it is replaced.
	original := t.isOriginal(view, indexes[name])
	switch {
	case len(others) > 0:
		found.Add(precondition.SearchAlias, true,
			fmt.Sprintf("alias %s shows the documents of %s, and should name only %s",
				alias, strings.Join(others, " and "), name),
			"%s; if their login may not, send DELETE /%s/_alias/%s", putBackFix, strings.Join(others, ","), alias)
	case original && (!indexes[name].has(alias) || !isPlain(indexes[name].Aliases[alias])):
		found.Add(precondition.SearchAlias, true,
			"alias "+alias+" is missing or hidden, or shows only a part of "+name, putBackFix)
	default:
		return nil, nil
	}
	if !original {
		return found, []managed.Step{t.client.step(aliasRequest(removals...))}
	}
	return found, []managed.Step{t.serve(view, removals...)}
}

// lastSwapped gives the generation that users should read: the serving one, unless a swap has yet to record a later.
func (t *Target) lastSwapped(serving sink.View, views []sink.View, indexes map[string]*description) sink.View {
	for _, view := range views {
		if view.Name == serving.Name && view.Generation > serving.Generation && !view.Frozen &&
			indexes[t.names.index(view)].has(t.names.swapped(view)) {
			serving = view
		}
	}
	return serving
}

// isPlain tells whether an alias with this definition shows all of its index, to every kind of request.
func isPlain(alias object) bool {
	return alias["filter"] == nil && alias["search_routing"] == nil && alias["index_routing"] == nil &&
		alias["is_hidden"] != true
}

func nameTaken(alias string) precondition.Failure {
	return precondition.SearchAlias.Failed(
		"index "+alias+" is not the pipeline's, and has the name of the alias that users query",
		"copy what you need from it and delete it, or rename the pipeline")
}

// checkAlias refuses to take over a name that something else already has. An alias that the pipeline has made stays its
// own, whichever indexes it has been given since.
func (t *Target) checkAlias(ctx context.Context, table string) error {
	alias := t.names.alias(table)
	holders, err := t.describe(ctx, []string{alias}, settingsPart)
	isOwn := func(index string) bool { return t.names.isIndexOf(table, index) }
	switch {
	case err != nil || len(holders) == 0 || slices.ContainsFunc(lists.Keys(holders), isOwn):
		return err
	case holders[alias] != nil:
		return nameTaken(alias)
	}
	views, err := t.recordedViews(ctx)
	if slices.ContainsFunc(views, func(view sink.View) bool { return view.Name == table }) {
		return nil
	}
	if err != nil && !failedAs(err, indexMissing) {
		return err
	}
	return fmt.Errorf("the name %s belongs to index %s, which is not the pipeline's: "+
		"remove it, or rename the pipeline", alias, lists.Keys(holders)[0])
}
