package elastic

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/sink"
)

// These keep a query within the servers' default limits of 1,024 clauses and 65,536 terms.
const (
	sweepsPerQuery = 200
	keysPerSweep   = 50_000
)

// concurrentSweeps hides the wait for each index's refresh, when a batch sweeps many.
const concurrentSweeps = 4

func (t *Target) sweepAll(ctx context.Context, works []*sink.Work) error {
	works = slices.DeleteFunc(slices.Clone(works), func(work *sink.Work) bool { return len(work.Sweeps) == 0 })
	if len(works) == 0 {
		return nil
	}
	if err := t.loadLetters(ctx); err != nil {
		return err
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(concurrentSweeps)
	for _, work := range works {
		g.Go(func() error {
			if err := t.sweep(ctx, work.View, work.Sweeps); err != nil {
				return fmt.Errorf("sweep table %s: %w", work.View.Table, err)
			}
			return nil
		})
	}
	return g.Wait()
}

// sweep deletes by id and version. Delete-by-query would give each tombstone a version that is no offset.
func (t *Target) sweep(ctx context.Context, view sink.View, sweeps []sink.Sweep) error {
	var bounded []sink.Sweep
	for _, s := range sweeps {
		if len(s.Keys) == 0 {
			bounded = append(bounded, s)
		}
		for keys := range slices.Chunk(s.Keys, keysPerSweep) {
			bounded = append(bounded, sink.Sweep{Partition: s.Partition, Below: s.Below, Source: s.Source, Keys: keys})
		}
	}
	for group := range slices.Chunk(bounded, sweepsPerQuery) {
		var covered []object
		for _, s := range group {
			covered = append(covered, sweepQuery(s))
		}
		query, version := object{"bool": object{"should": covered}}, tombstoneVersions(group)
		if err := t.deleteAll(ctx, t.names.writer(view), query, version); err != nil {
			return err
		}
		if !t.letters.mayHave(view.ID()) {
			continue
		}
		if err := t.deleteAll(ctx, writeAlias(t.names.letters()), allOf(term("view", view.ID()), query), version); err != nil {
			return err
		}
	}
	return nil
}

func term(field string, value any) object { return object{"term": object{field: value}} }
func allOf(filters ...object) object      { return object{"bool": object{"filter": filters}} }

func sweepQuery(s sink.Sweep) object {
	filters := []object{term(ownField+".partition", s.Partition), {"range": object{ownField + ".version": object{"lt": s.Below}}}}
	if s.Source != "" {
		filters = append(filters, term(ownField+".shard", s.Source))
	}
	if len(s.Keys) > 0 {
		keys := make([]string, len(s.Keys))
		for i, key := range s.Keys {
			keys[i] = documentID(key)
		}
		filters = append(filters, object{"terms": object{ownField + ".key": keys}})
	}
	return allOf(filters...)
}

// tombstoneVersions gives a swept document the bound of the first sweep after it. That beats
// any replay of what was swept, and loses to a row that another writer has stored since the search.
func tombstoneVersions(sweeps []sink.Sweep) func(partition int, version int64) int64 {
	return func(partition int, version int64) int64 {
		below := int64(math.MaxInt64)
		for _, s := range sweeps {
			if s.Partition == partition && s.Below > version {
				below = min(below, s.Below)
			}
		}
		return below
	}
}

func (t *Target) deleteAll(ctx context.Context, index string, query object, tombstone func(partition int, version int64) int64) error {
	w := t.newWriter(ctx)
	search := object{"query": query, "_source": false, "docvalue_fields": []string{ownField + ".partition", ownField + ".version"}}
	scanErr := t.scan(ctx, index, search, func(h *hit) error {
		if w.failed() {
			return errEnough
		}
		if len(h.Fields.Partition) > 0 && len(h.Fields.Version) > 0 {
			w.delete(action{index: index, id: h.ID, routing: h.Routing, version: tombstone(h.Fields.Partition[0], h.Fields.Version[0]), strict: true})
		}
		return nil
	})
	result, err := w.finish()
	return cmp.Or(scanErr, err, result.requireStored())
}
