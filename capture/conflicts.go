package capture

import (
	"context"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// compareShards runs the worker that looks for this shard's rows on the other shards. The worker retries its own
// failures, so they never end the session.
func (s *session) compareShards(ctx context.Context) error {
	worker := &conflict.Worker{
		Fleet: s.Fleet, Notes: s.notes, Stream: workerStream{s}, Requested: s.compareRequested, Log: s.Log,
	}
	worker.Run(ctx)
	return nil
}

// note tells the conflict worker of a row whose record has just been published. When the notes are full the stream
// stops to store them, which bounds their memory during a huge delete.
func (s *stream) note(ctx context.Context, table *schema.Table, op schema.Op, row schema.Tuple) error {
	if !s.notes.Row(table, op, row) {
		return nil
	}
	return withQueryTimeout(ctx, s.notes.Store)
}

// emptiedBetween returns the part of a relation that was dropped or detached with its rows, as emptiedPart does, or nil
// if there is none. Either shape may be nil.
func emptiedBetween(old, now *source.Shape) *schema.Scope {
	if old == nil {
		return nil
	}
	var staying []uint32
	if now != nil {
		staying = source.LeafOIDs(now)
	}
	gone := lists.Filter(old.Leaves, func(leaf source.Leaf) bool { return !slices.Contains(staying, leaf.OID) })
	if len(gone) == 0 {
		return nil
	}
	return &schema.Scope{Table: old.Name, Keys: emptiedPart(old, gone)}
}

// emptiedPart names some leaves of a relation as conflict.Notes.Emptied takes them.
func emptiedPart(shape *source.Shape, leaves []source.Leaf) []string {
	if shape.Kind == schema.PerSchema {
		return tenantKeys(shape)
	}
	return conflict.RegionItems(limitRegions(lists.Map(leaves, shape.Region)))
}

// signalEmptied reports the relations of a table that lost rows through DDL. The report goes through the WAL, so the
// conflict worker gets it after the last changes of those rows.
func signalEmptied(ctx context.Context, tx source.Metadata, table string, changes []relationChange) error {
	var parts []string
	whole := false
	for _, change := range changes {
		if change.emptied != nil {
			parts, whole = append(parts, change.emptied.Keys...), whole || len(change.emptied.Keys) == 0
		}
	}
	switch {
	case whole:
		parts = nil
	case len(parts) == 0:
		return nil
	}
	return tx.Signal(ctx, source.Signal{Emptied: &schema.Scope{Table: table, Keys: parts}})
}

// workerStream adapts a session to conflict.Stream.
type workerStream struct{ session *session }

func (w workerStream) CatchUp(ctx context.Context) error {
	if err := w.session.catalogue.refresh(ctx); err != nil {
		return err
	}
	defer retry.Wake(w.session.backfillsQueued)
	return w.session.awaitStream(ctx)
}

func (w workerStream) AwaitStored(ctx context.Context) error {
	return w.session.producer.awaitStored(ctx)
}

func (w workerStream) IsBehind() bool { return w.session.catchingUp.Load() }

func (w workerStream) Shapes() []*source.Shape {
	return slices.Collect(maps.Values(w.session.catalogue.current.Load().byName))
}
