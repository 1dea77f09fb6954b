package elastic

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/sink"
)

const (
	// witnessReload is how soon a writer learns that other writers have used up their witnesses.
	witnessReload = 10 * time.Second
	// Choosing witnesses takes a refresh and a search. A view whose rows are short-lived gets new ones only this often,
	// once it has used up choiceBurst.
	choiceInterval, choiceBurst = 10 * time.Second, 20
	// choicesPerBatch keeps a pipeline with many tables from holding up one batch.
	choicesPerBatch = 50
	// choiceSample is how many documents of each of the index's shards the choice is made from.
	choiceSample = 10_000
)

// witnessCache is a writer's copy of the registry's witnesses. Only the owner of a partition lists or deletes documents
// of it, so the copy is exact for the writer's own partitions.
type witnessCache struct {
	loaded time.Time
	views  map[string]*witnessed
}

// witnessed is one view's part of the cache.
type witnessed struct {
	view   sink.View
	listed []witness
	// searched has the partitions that have not been written since witnesses were last looked for there.
	searched map[int]bool
	choices  *rate.Limiter
}

// loadWitnesses reads the lists if the cache is old, or lacks a view of the batch.
func (t *Target) loadWitnesses(ctx context.Context, batch *sink.Batch) error {
	cache := &t.witnesses
	isNew := func(work *sink.Work) bool { return cache.views[work.View.ID()] == nil }
	if time.Since(cache.loaded) < witnessReload && !slices.ContainsFunc(batch.Work, isNew) {
		return nil
	}
	r, _, err := t.readRegistry(ctx)
	if err != nil {
		return err
	}
	views := map[string]*witnessed{}
	for _, view := range r.Views {
		v := cache.views[view.ID()]
		if v == nil {
			v = &witnessed{searched: map[int]bool{}, choices: rate.NewLimiter(rate.Every(choiceInterval), choiceBurst)}
		}
		v.view, v.listed, views[view.ID()] = view, r.Witnesses[view.ID()], v
	}
	*cache = witnessCache{time.Now(), views}
	return nil
}

// retireWitnesses comes before a batch's writes, which are in the order of its works. It takes off the lists the
// witnesses that the batch may delete.
func (t *Target) retireWitnesses(ctx context.Context, works []*sink.Work, writes []write) error {
	for _, work := range works {
		view, count := work.View.ID(), 0
		for count < len(writes) && writes[count].encoder.view == view {
			count++
		}
		if v := t.witnesses.views[view]; v != nil {
			deleted, replaced := v.touchedBy(work, writes[:count])
			if err := t.retire(ctx, v, deleted, replaced); err != nil {
				return err
			}
		}
		writes = writes[count:]
	}
	return nil
}

// touchedBy gives the witnesses that the view's part of a batch may delete, and those that it replaces. It also notes
// that the partitions may have new documents.
func (v *witnessed) touchedBy(work *sink.Work, writes []write) (deleted, replaced []string) {
	for _, s := range work.Sweeps {
		delete(v.searched, s.Partition)
		for _, w := range v.listed {
			if w.Partition == s.Partition {
				deleted = lists.AppendNew(deleted, w.ID)
			}
		}
	}
	partition := -1
	for i := range writes {
		row := &writes[i]
		if row.Partition != partition {
			partition = row.Partition
			delete(v.searched, partition)
		}
		id := documentID(row.identity)
		switch {
		case !v.lists(id):
		case row.isDelete():
			deleted = append(deleted, id)
		default:
			replaced = append(replaced, id)
		}
	}
	return deleted, replaced
}

// retireRejected comes before the documents of rejected rows are deleted.
func (t *Target) retireRejected(ctx context.Context, rejected []write) error {
	for _, row := range rejected {
		v, id := t.witnesses.views[row.encoder.view], documentID(row.identity)
		if v != nil && v.lists(id) {
			if err := t.retire(ctx, v, []string{id}, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// retire also takes off the witnesses that are about to be replaced, unless they are the last. Writing one again would
// hide that it was missing, so the list is best left to rows that seldom change.
func (t *Target) retire(ctx context.Context, v *witnessed, deleted, replaced []string) error {
	if len(deleted)+len(replaced) == 0 {
		return nil
	}
	return t.editCached(ctx, v, func(listed []witness) []witness {
		listed = withoutIDs(listed, deleted)
		if untouched := withoutIDs(listed, replaced); len(untouched) > 0 {
			return untouched
		}
		return listed
	})
}

func (t *Target) editCached(ctx context.Context, v *witnessed, edit func([]witness) []witness) error {
	listed, err := t.editWitnesses(ctx, v.view, edit)
	if err != nil {
		t.witnesses.loaded = time.Time{} // the list may have been stored all the same
		return err
	}
	v.listed = listed
	return nil
}

func (v *witnessed) lists(id string) bool {
	return slices.ContainsFunc(v.listed, func(w witness) bool { return w.ID == id })
}

func withoutIDs(listed []witness, ids []string) []witness {
	return lists.Filter(listed, func(w witness) bool { return !slices.Contains(ids, w.ID) })
}
