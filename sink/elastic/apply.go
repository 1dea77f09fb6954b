package elastic

import (
	"context"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// write is a row's last change in a batch, for one view.
type write struct {
	*sink.Change
	encoder  *encoder
	identity string
	// alias is the view's fencing alias.
	alias string
}

func (w *write) action() action {
	return action{index: w.alias, id: documentID(w.identity), version: w.Version}
}

// isDelete tells whether the view has no document for the row after the change.
func (w *write) isDelete() bool { return !w.encoder.Holds(w.After) }

// Apply writes the rows, then their dead letters, then the sweeps, and last the checkpoints. There is no transaction.
// Every write is versioned, so after a crash it is safe to apply the whole batch again.
func (t *Target) Apply(ctx context.Context, batch *sink.Batch) error {
	interrupted := t.ownership.interrupted(batch.Checkpoints)
	if interrupted {
		t.deadLetters = deadLetterCache{} // another writer may have added some
		t.witnesses = witnessCache{}
		clear(t.aliases)
	}
	if err := t.apply(ctx, batch); err != nil {
		t.deadLetters = deadLetterCache{}
		return err
	}
	t.ownership.renew(batch.Checkpoints)
	if interrupted {
		t.witnesses.loaded = time.Time{}
		clear(t.aliases) // until these checkpoints were stored, the other writer could still take up a new alias
	}
	return nil
}

func (t *Target) apply(ctx context.Context, batch *sink.Batch) error {
	if err := t.loadWitnesses(ctx, batch); err != nil {
		return err
	}
	if err := t.fenced(ctx, batch, func() error { return t.writeRows(ctx, batch) }); err != nil {
		return err
	}
	// If a request for the rows went unanswered, this replaces its alias before a sweep can delete them.
	if err := t.fenced(ctx, batch, func() error { return t.sweepAll(ctx, batch.Work) }); err != nil {
		return err
	}
	t.chooseWitnesses(ctx, batch)
	return t.writeCheckpoints(ctx, batch.Checkpoints)
}

// lastWrites gives each row's last change in each view. It drops no-op updates before it folds, because a no-op that
// came last would otherwise hide the real change before it.
func (t *Target) lastWrites(batch *sink.Batch) (last []write, err error) {
	var identity []byte
	for _, work := range batch.Work {
		writes := make([]write, 0, len(work.Changes))
		var e *encoder
		alias := t.aliases[work.View.ID()]
		for _, change := range work.Changes {
			if e == nil || e.Table.Version() != change.Table.Version() {
				if e, err = t.encoderFor(work.View, change.Table); err != nil {
					return nil, err
				}
			}
			if !change.IsNoOp(e.Projection) {
				identity = change.Table.AppendIdentity(identity[:0], change.Row())
				writes = append(writes, write{change, e, string(identity), alias})
			}
		}
		last = append(last, managed.Fold(writes, func(dst []byte, w write) []byte {
			return append(dst, w.identity...)
		})...)
	}
	return last, nil
}

func (t *Target) writeRows(ctx context.Context, batch *sink.Batch) error {
	writes, err := t.lastWrites(batch)
	if err == nil {
		err = t.retireWitnesses(ctx, batch.Work, writes)
	}
	if err != nil || len(writes) == 0 {
		return err
	}
	w := t.newWriter(ctx)
	size := 0
	for i := range writes {
		size += len(writes[i].Value) + 128
	}
	w.next.body = make([]byte, 0, min(size, requestBytes+requestBytes/16))
	var doc document
	for i := 0; i < len(writes) && !w.failed(); i++ {
		row := &writes[i]
		if row.isDelete() {
			w.delete(row.action())
			continue
		}
		w.index(row.action(), func(dst []byte) []byte { return doc.append(dst, row) })
		doc.count(row.Table.Name)
	}
	err = w.wait()
	if w.unanswered {
		for _, work := range batch.Work {
			delete(t.aliases, work.View.ID())
		}
	}
	if err != nil {
		return fmt.Errorf("write rows: %w", err)
	}
	return blame.On("write dead letters", t.updateDeadLetters(ctx, writes, w.rejected))
}
