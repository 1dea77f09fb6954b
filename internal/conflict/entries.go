package conflict

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
)

// batch is several entries of the queue that are handled together.
type batch struct {
	kind, table string
	peers       []string
	ids         []int64
	items       []string
}

// groupEntries puts entries in one batch if they have the same kind, table and peers, and all or none list items.
func groupEntries(entries []entry) (batches []*batch) {
	byQuestion := map[string]*batch{}
	for _, e := range entries {
		question := fmt.Sprint(e.Table, e.Unasked, e.Kind, len(e.Items) == 0)
		b := byQuestion[question]
		if b == nil {
			b = &batch{kind: e.Kind, table: e.Table, peers: e.Unasked}
			byQuestion[question] = b
			batches = append(batches, b)
		}
		b.ids, b.items = append(b.ids, e.ID), append(b.items, e.Items.texts()...)
	}
	return batches
}

// roundFor starts a round that describes only the tables and tenants that the batches concern.
func (w *Worker) roundFor(batches []*batch) *round {
	var tables, tenants []string
	everyTenant := false
	for _, b := range batches {
		tables = append(tables, b.table)
		switch entry, _ := w.Config.Table(b.table); {
		case entry.Schemas == "":
		case len(b.items) == 0:
			everyTenant = true
		case b.kind == emptied:
			tenants = append(tenants, b.items...)
		default:
			tenants = append(tenants, keysOf(b.items)...)
		}
	}
	if everyTenant {
		tenants = nil
	}
	return w.newRound(tables, tenants)
}

// handleNext asks the peers about the next entries, and tells whether there were any. If a peer does not answer, its
// entries stay in the queue for it.
func (w *Worker) handleNext(ctx context.Context, c cutoff) (found bool, err error) {
	entries, err := w.Notes.due(ctx, c, w.reachablePeers())
	if err != nil || len(entries) == 0 {
		return false, err
	}
	// A peer's records undo this shard's only if they reach Kafka later. So wait until the noted records are stored.
	if err := w.Stream.AwaitStored(ctx); err != nil {
		return false, err
	}
	batches := groupEntries(entries)
	r := w.roundFor(batches)
	// Emptied entries go last. Once the writes before them have been examined, cannotShareRows may spare the peers a
	// backfill.
	isEmptied := func(b *batch) bool { return b.kind == emptied }
	if err := r.handle(ctx, slices.DeleteFunc(slices.Clone(batches), isEmptied)); err != nil {
		return false, err
	}
	return true, r.handle(ctx, lists.Filter(batches, isEmptied))
}

func (r *round) handle(ctx context.Context, batches []*batch) error {
	var done []int64
	for _, b := range batches {
		missed, cause := r.ask(ctx, b)
		if cause == nil {
			done = append(done, b.ids...)
		} else if err := r.Notes.postpone(ctx, b.ids, missed, cause); err != nil {
			return err
		}
		r.retryLater(ctx, cause)
	}
	if len(done) == 0 {
		return nil
	}
	return r.Notes.dequeue(ctx, done)
}

// ask handles one batch, and returns the peers that could not be asked.
func (r *round) ask(ctx context.Context, b *batch) (missed []string, cause error) {
	items := lists.Union(b.items)
	if b.kind == written && (len(items) == 0 || r.Placement.Placement().Spec != nil) {
		if err := r.updateScan(ctx, b.table, "unsure = true"); err != nil {
			return b.peers, err
		}
	}
	switch {
	case b.kind == emptied || b.kind == deleted && len(items) == 0:
		return r.askEach(ctx, b.table, b.peers, func(theirs *side) error {
			// A truncate removes from targets only the rows that this shard published last. A delete removes its row
			// whichever shard did, and only a placement can rule out that another shard had that row.
			canSpare := b.kind == emptied || r.Placement.Placement().Spec != nil
			if canSpare && r.cannotShareRows(ctx, b.table, slices.Max(b.ids), theirs.shard) {
				return nil
			}
			entry, _ := r.Config.Table(b.table)
			return theirs.republishEmptied(ctx, b.table, items, entry.Schemas != "")
		})
	case len(items) == 0:
		return r.askEach(ctx, b.table, b.peers, func(*side) error { return r.requestScan(ctx, b.table) })
	}
	return r.examine(ctx, b.table, items, b.peers)
}
