package elastic

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/shardstream/shardstream/sink"
)

// witness is a document that a view's index is known to hold. The registry lists a few for each view, chosen at random.
//
// The pipeline takes a witness off the list before it deletes the document, and changes a view's list only after it
// has seen that the view is not emptied. So if most of the listed documents are missing, somebody else has deleted
// them, and that stays visible until the view is replaced. A few missing rows are left to the audit.
type witness struct {
	ID        string `json:"id"`
	Partition int    `json:"partition"`
}

const witnessesPerView = 8

// tolerated is how many of so many witnesses may be found in a view that counts as emptied. A delete-by-query spares
// the documents that are written while it runs.
func tolerated(witnesses int) int { return witnesses / 4 }

var errEmptied = errors.New("its documents have been deleted by hand, and it is about to be backfilled")

// emptied tells, by view ID, which views have lost their witnesses.
func (t *Target) emptied(ctx context.Context, r *registry) (map[string]bool, error) {
	// Finding one more than is tolerated clears a view, which spares reading the others.
	missing, err := t.missingWitnesses(ctx, r, r.Views, func(n int) int { return tolerated(n) + 1 })
	if err != nil || len(missing) == 0 {
		return nil, err
	}
	suspects := slices.DeleteFunc(slices.Clone(r.Views), func(view sink.View) bool { return missing[view.ID()] == nil })
	if missing, err = t.missingWitnesses(ctx, r, suspects, allWitnesses); err != nil {
		return nil, err
	}
	// A writer may have taken some off the list and deleted them since it was read.
	if r, _, err = t.readRegistry(ctx); err != nil {
		return nil, err
	}
	emptied := map[string]bool{}
	for id := range missing {
		emptied[id] = isEmptied(r.Witnesses[id], missing[id])
	}
	return emptied, nil
}

func allWitnesses(n int) int { return n }

func isEmptied(listed []witness, missing map[string]bool) bool {
	found := 0
	for _, w := range listed {
		if !missing[w.ID] {
			found++
		}
	}
	return len(listed) > 0 && found <= tolerated(len(listed))
}

// missingWitnesses looks for the first few of each view's witnesses, and gives by view ID those that do not exist.
// One that cannot be read, as in a closed index, is not missing: users' queries fail there too.
func (t *Target) missingWitnesses(
	ctx context.Context, r *registry, views []sink.View, few func(listed int) int,
) (map[string]map[string]bool, error) {
	var addresses []address
	viewOf, missing := map[string]string{}, map[string]map[string]bool{}
	for _, view := range views {
		index, listed := t.names.index(view), r.Witnesses[view.ID()]
		viewOf[index] = view.ID()
		for _, w := range listed[:min(len(listed), few(len(listed)))] {
			addresses = append(addresses, address{Index: index, ID: w.ID})
		}
	}
	if len(addresses) == 0 {
		return missing, nil
	}
	req := request{method: http.MethodPost, path: "/_mget?_source=false", body: object{"docs": addresses}}
	err := t.client.call(ctx, req, answerFields{"docs": visitEach(func(doc *hit) error {
		if view := viewOf[doc.Index]; !doc.Found && doc.Error == nil {
			if missing[view] == nil {
				missing[view] = map[string]bool{}
			}
			missing[view][doc.ID] = true
		}
		return nil
	})})
	return missing, err
}

// editWitnesses changes a view's list, unless the view is emptied. It returns the new list.
func (t *Target) editWitnesses(
	ctx context.Context, view sink.View, edit func([]witness) []witness,
) (edited []witness, err error) {
	err = t.editRegistry(ctx, func(r *registry) error {
		listed := r.Witnesses[view.ID()]
		missing, err := t.missingWitnesses(ctx, r, []sink.View{view}, allWitnesses)
		if err != nil {
			return err
		}
		if isEmptied(listed, missing[view.ID()]) {
			return fmt.Errorf("index %s: %w", t.names.index(view), errEmptied)
		}
		edited = edit(slices.Clone(listed))
		if slices.Equal(edited, listed) {
			return errStopEarly
		}
		if r.Witnesses == nil {
			r.Witnesses = map[string][]witness{}
		}
		r.Witnesses[view.ID()] = edited
		return nil
	})
	if errors.Is(err, errStopEarly) {
		err = nil
	}
	return edited, err
}
