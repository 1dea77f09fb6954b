package setup

import (
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// generationKey names one generation of a view across all targets of a kind.
type generationKey struct {
	viewKey
	generation int
	columns    string
}

func (t *targetPlan) generationKey(view sink.View, generation int) generationKey {
	return generationKey{t.key(view), generation, fmt.Sprintf("%q", view.Columns)}
}

// shareForms tells each plan the Form of every generation that any of them has. A view that is made again after a loss
// must take that one, or its keys would not be placed as those in the other stores are.
func shareForms(plans []*targetPlan) {
	forms := map[generationKey]string{}
	for _, plan := range plans {
		plan.forms = forms
		for _, view := range plan.recorded {
			key := plan.generationKey(view, view.Generation)
			forms[key] = max(forms[key], view.Form) // some may have yet to record it
		}
	}
}

// refuseUnlikeTables refuses the views of one name whose tables call for different forms.
func (t *targetPlan) refuseUnlikeTables() {
	refused := map[string]bool{}
	for _, view := range t.wanted {
		if len(view.Tables) == 0 {
			continue
		}
		i := slices.IndexFunc(t.wanted, func(other sink.View) bool { return other.Name == view.Name })
		if first := t.wanted[i]; first.Form != view.Form {
			refused[view.Name] = true
			for _, table := range view.Tables {
				t.refused[table] = fmt.Errorf("%s: its columns in tables %s and %s compare differently: "+
					"give them the same types, or for citext beside text add normalize: [lower]",
					view.Name, first.Table, view.Table)
			}
		}
	}
	t.wanted = slices.DeleteFunc(t.wanted, func(view sink.View) bool { return refused[view.Name] })
}

// reform plans the next generation of a view whose columns call for another Form than it has. The one that serves goes
// on doing so. The running pipeline fills the next, and swaps the two.
func (t *targetPlan) reform(wanted sink.View, serving int, shapes []*schema.Table) {
	form, exists := t.forms[t.generationKey(wanted, serving)]
	if !exists || !managed.NeedsReform(t.target, sink.View{Form: form}, wanted) {
		return
	}
	steps := len(t.Steps)
	t.ensure(wanted, serving+1, shapes)
	if len(t.Steps) > steps {
		t.warn("%s compares its keys in another way than the shards do: setup starts a rebuild beside it, "+
			"which `shardstream run` finishes", wanted.Name)
	}
}
