package conflict

import (
	"context"
	"fmt"
)

// batch is entries that are handled as one.
type batch struct {
	kind, table string
	peers       []string
	ids         []int64
	items       []string
}

// merge joins the entries that ask the same peers the same kind of question about one table.
func merge(entries []entry) (batches []*batch) {
	byQuestion := map[string]*batch{}
	for _, e := range entries {
		question := fmt.Sprint(e.Table, e.Unasked, e.Kind, len(e.Items) == 0)
		b := byQuestion[question]
		if b == nil {
			b = &batch{kind: e.Kind, table: e.Table, peers: e.Unasked}
			byQuestion[question], batches = b, append(batches, b)
		}
		b.ids, b.items = append(b.ids, e.ID), append(b.items, e.Items.texts()...)
	}
	return batches
}

// roundFor describes no more tenants' schemas than the batches name.
func (w *Worker) roundFor(batches []*batch) *round {
	var tables, tenants []string
	everyTenant := false
	for _, b := range batches {
		tables = append(tables, b.table)
		switch entry, _ := w.Config.Table(b.table); {
		case entry.Schemas == "":
		case b.kind == emptied:
			tenants, everyTenant = append(tenants, b.items...), everyTenant || len(b.items) == 0
		default:
			tenants = append(tenants, keysOf(b.items)...)
		}
	}
	if everyTenant {
		tenants = nil
	}
	return w.newRound(tables, tenants)
}

// handleNext asks the peers about the next entries, up to an id, and tells whether there were any.
// Those that a peer has not answered stay in the queue for it.
func (w *Worker) handleNext(ctx context.Context, through int64) (found bool, err error) {
	shard := w.Notes.shard
	entries, err := take(ctx, shard, through, w.peersUp())
	if err != nil || len(entries) == 0 {
		return false, err
	}
	// Only what a peer publishes from here on is sure to follow the noted records.
	if err := w.Stream.AwaitStored(ctx); err != nil {
		return false, err
	}
	batches := merge(entries)
	r := w.roundFor(batches)
	var done []int64
	for _, b := range batches {
		missed, cause := r.ask(ctx, b)
		if cause == nil {
			done = append(done, b.ids...)
		} else if err := postpone(ctx, shard, b.ids, missed, cause); err != nil {
			return false, err
		}
		w.retryLater(ctx, cause)
	}
	return true, dequeue(ctx, shard, done)
}

func (r *round) ask(ctx context.Context, b *batch) (missed []string, cause error) {
	items := union(b.items)
	if b.kind == written {
		if err := r.noteStrays(ctx, b.table); err != nil {
			return b.peers, err
		}
	}
	switch {
	case b.kind == emptied:
		return r.askEach(ctx, b.table, b.peers, func(theirs *side) error {
			if r.keptApart(ctx, b.table, theirs.shard) {
				return nil
			}
			return theirs.republishEmptied(ctx, b.table, items)
		})
	case len(items) == 0:
		return r.askEach(ctx, b.table, b.peers, func(*side) error { return r.wantScan(ctx, b.table) })
	}
	return r.examine(ctx, b.table, items, b.peers)
}
