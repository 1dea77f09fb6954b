package elastic

import (
	"cmp"
	"context"
	"errors"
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
}

func (w *write) action() action {
	return action{index: w.encoder.index, id: documentID(w.identity), version: w.Version}
}

// isDelete tells whether the view has no document for the row after the change.
func (w *write) isDelete() bool { return !w.encoder.Holds(w.After) }

// Apply writes the rows, then their dead letters, then the sweeps, and last the checkpoints. There is no transaction.
// Every write is versioned, so after a crash it is safe to apply the whole batch again.
func (t *Target) Apply(ctx context.Context, batch *sink.Batch) error {
	if !t.ownership.uninterrupted(batch.Checkpoints) {
		t.deadLetters = deadLetterCache{} // another writer may have added some
	}
	err := t.apply(ctx, batch)
	if err == nil {
		t.ownership.renew(batch.Checkpoints)
	} else {
		t.deadLetters = deadLetterCache{}
	}
	// A shard that is down must not stop the target, so a repair that cannot be queued does not fail the batch. It is
	// kept, and tried again after later batches.
	if unqueued := t.repairs.flush(ctx); err != nil && unqueued != nil {
		return errors.Join(err, unqueued)
	}
	return err
}

func (t *Target) apply(ctx context.Context, batch *sink.Batch) error {
	writes, err := t.lastWrites(batch)
	if err != nil {
		return err
	}
	if len(writes) > 0 {
		if err := t.writeRows(ctx, writes, batch.Checkpoints); err != nil {
			return err
		}
	}
	if err := t.sweepAll(ctx, batch.Work); err != nil {
		return err
	}
	err = t.writeCheckpoints(ctx, batch.Checkpoints)
	// Another writer has the partition, so any of these writes may have come after one of that writer's deletes.
	if errors.Is(err, sink.ErrFenced) {
		for i := range writes {
			t.repairs.add(&writes[i])
		}
	}
	return err
}

// lastWrites gives each row's last change in each view. It drops no-op updates before it folds, because a no-op that
// came last would otherwise hide the real change before it.
func (t *Target) lastWrites(batch *sink.Batch) (last []write, err error) {
	var identity []byte
	for _, work := range batch.Work {
		writes := make([]write, 0, len(work.Changes))
		var e *encoder
		for _, change := range work.Changes {
			if e == nil || e.Table.Version() != change.Table.Version() {
				if e, err = t.encoderFor(work.View, change.Table); err != nil {
					return nil, err
				}
			}
			if !change.IsNoOp(e.Projection) {
				identity = change.Table.AppendIdentity(identity[:0], change.Row())
				writes = append(writes, write{change, e, string(identity)})
			}
		}
		last = append(last, managed.Fold(writes, func(dst []byte, w write) []byte {
			return append(dst, w.identity...)
		})...)
	}
	return last, nil
}

func (t *Target) writeRows(ctx context.Context, writes []write, checkpoints []sink.Checkpoint) error {
	w := t.newWriter(ctx)
	size := 0
	for i := range writes {
		w.slowAfter = min(w.slowAfter, writes[i].encoder.tombstoneLife/2)
		size += len(writes[i].Value) + 128
	}
	if !t.ownership.renewed.IsZero() && time.Since(t.ownership.renewed) > w.slowAfter {
		// This writer has been idle for so long that it may have lost its partitions. Asking first
		// spares it writes that it would have to repair.
		current, err := t.Checkpoints(ctx)
		if err := cmp.Or(err, managed.CheckRevisions(current, checkpoints)); err != nil {
			return err
		}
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
	err := w.wait()
	for _, number := range w.doubtful {
		t.repairs.add(&writes[number])
	}
	if err != nil {
		return fmt.Errorf("write rows: %w", err)
	}
	return blame.On("write dead letters", t.updateDeadLetters(ctx, writes, w.rejected))
}
