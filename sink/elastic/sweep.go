package elastic

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// These keep a query within the servers' default limits of 1,024 clauses and 65,536 terms.
const (
	sweepsPerQuery  = 200
	keysPerSweep    = 50_000
	regionsPerQuery = 30
)

func (t *Target) sweepAll(ctx context.Context, works []*sink.Work) error {
	works = slices.DeleteFunc(slices.Clone(works), func(work *sink.Work) bool { return len(work.Sweeps) == 0 })
	if len(works) == 0 {
		return nil
	}
	if err := t.loadDeadLetters(ctx); err != nil {
		return err
	}
	return managed.EachView(ctx, "sweep table", works, t.sweep)
}

// sweep searches for the covered documents and dead letters, and deletes each by id with a version. Delete-by-query
// would leave tombstones whose versions are not Kafka offsets, and which would not stop a replay.
func (t *Target) sweep(ctx context.Context, work *sink.Work) error {
	for _, group := range managed.ByRegions(work.Sweeps) {
		if err := t.sweepRegions(ctx, work.View, group); err != nil {
			return err
		}
	}
	return nil
}

// sweepRegions takes sweeps that have the same Regions.
func (t *Target) sweepRegions(ctx context.Context, view sink.View, sweeps []sink.Sweep) error {
	var bounded []sink.Sweep
	for _, s := range sweeps {
		if len(s.Keys) == 0 {
			bounded = append(bounded, s)
		}
		for keys := range slices.Chunk(s.Keys, keysPerSweep) {
			bounded = append(bounded, sink.Sweep{Partition: s.Partition, Below: s.Below, Source: s.Source, Keys: keys})
		}
	}
	spec, err := parseSpec(view)
	if err != nil {
		return err
	}
	regions := sweeps[0].Regions
	for group := range slices.Chunk(bounded, sweepsPerQuery) {
		query, version := object{"bool": object{"should": lists.Map(group, sweepQuery)}}, tombstoneVersions(group)
		documents := query
		if len(regions) > 0 && len(regions) <= regionsPerQuery {
			documents = allOf(query, spec.regionsQuery(regions))
		}
		if err := t.deleteAll(ctx, t.aliases[view.ID()], documents, regions, version); err != nil {
			return err
		}
		if !t.deadLetters.mayHave(view.ID()) {
			continue
		}
		query = allOf(term("view", view.ID()), query)
		if err := t.deleteAll(ctx, writeAlias(t.names.deadLetters()), query, regions, version); err != nil {
			return err
		}
	}
	return nil
}

func term(field string, value any) object { return object{"term": object{field: value}} }
func allOf(filters ...object) object      { return object{"bool": object{"filter": filters}} }

func sweepQuery(s sink.Sweep) object {
	filters := []object{
		term(metadataField+".partition", s.Partition),
		{"range": object{metadataField + ".version": object{"lt": s.Below}}},
	}
	if s.Source != "" {
		filters = append(filters, term(metadataField+".shard", s.Source))
	}
	if len(s.Keys) > 0 {
		filters = append(filters, object{"terms": object{metadataField + ".key": lists.Map(s.Keys, documentID)}})
	}
	return allOf(filters...)
}

// tombstoneVersions chooses the version with which to delete a swept document: the lowest bound among the sweeps that
// is above the document's version. That is higher than any replay of the swept change, and lower than any change which
// another writer has stored since the search.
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

// identified is the part of a source that has a row's identity: a dead letter's, or one too long for an id.
type identified struct {
	managed.DeadLetter
	Metadata struct{ ID string } `json:"_shardstream"`
}

// deleteAll deletes the documents that a query finds and the regions hold, each with the version that tombstone gives.
func (t *Target) deleteAll(
	ctx context.Context, index string, query object, regions schema.Regions,
	tombstone func(partition int, version int64) int64,
) error {
	w := t.newWriter(ctx)
	search := object{
		"query": query, "_source": false,
		"docvalue_fields": []string{metadataField + ".partition", metadataField + ".version"},
	}
	switch {
	case len(regions) == 0:
	case index == writeAlias(t.names.deadLetters()):
		search["_source"] = true
	default:
		search["_source"] = metadataField + ".id"
	}
	scanErr := scan(ctx, t, index, search, func(h *stored[identified]) error {
		if w.failed() {
			return errStopEarly
		}
		identity := cmp.Or(h.Source.Identity, h.Source.Metadata.ID, h.ID)
		if len(h.Fields.Partition) > 0 && len(h.Fields.Version) > 0 && regions.Holds(identity) {
			w.delete(action{
				index: index, id: h.ID, routing: h.Routing,
				version: tombstone(h.Fields.Partition[0], h.Fields.Version[0]), strict: true,
			})
		}
		return nil
	})
	return cmp.Or(scanErr, w.finish())
}
