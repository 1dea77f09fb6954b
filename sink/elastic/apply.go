package elastic

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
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

// Apply writes the rows, then their dead letters, then the sweeps, and last the checkpoints.
// Each step is versioned, so a crash between two is mended by doing all of them again.
func (t *Target) Apply(ctx context.Context, batch *sink.Batch) error {
	if !t.tenure.unbroken(batch.Checkpoints) {
		t.letters = letterCache{} // another writer may have added some
	}
	err := t.apply(ctx, batch)
	if err == nil {
		t.tenure.renew(batch.Checkpoints)
	} else {
		t.letters = letterCache{}
	}
	// A shard that is down must not stop the target: its repairs are asked for again with later batches.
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
	if errors.Is(err, sink.ErrFenced) {
		for i := range writes {
			t.repairs.add(&writes[i])
		}
	}
	return err
}

// lastWrites leaves out updates that change nothing stored before it picks each row's last change, so none hides an earlier one.
func (t *Target) lastWrites(batch *sink.Batch) ([]write, error) {
	total := 0
	for _, work := range batch.Work {
		total += len(work.Changes)
	}
	writes := make([]write, 0, total)
	var identity []byte
	for _, work := range batch.Work {
		places := make(map[string]int, len(work.Changes))
		var e *encoder
		for _, change := range work.Changes {
			if e == nil || e.table.Version() != change.Table.Version() {
				var err error
				if e, err = t.encoders.get(t.names, work.View, change.Table); err != nil {
					return nil, err
				}
			}
			if change.Op == schema.Update && !change.Reloading && e.same(change.Before, change.After) {
				continue
			}
			identity = change.Table.AppendIdentity(identity[:0], change.Row())
			next := write{change, e, string(identity)}
			if place, seen := places[next.identity]; !seen {
				places[next.identity], writes = len(writes), append(writes, next)
			} else if writes[place].Version <= change.Version {
				writes[place] = next
			}
		}
	}
	return writes, nil
}

func (t *Target) writeRows(ctx context.Context, writes []write, checkpoints []sink.Checkpoint) error {
	w := t.newWriter(ctx)
	size := 0
	for i := range writes {
		w.slow = min(w.slow, writes[i].encoder.deleteMemory/2)
		size += len(writes[i].Value) + 128
	}
	if !t.tenure.renewed.IsZero() && time.Since(t.tenure.renewed) > w.slow {
		if err := t.requireUnfenced(ctx, checkpoints); err != nil {
			return err
		}
	}
	w.next.body = make([]byte, 0, min(size, requestBytes+requestBytes/16))
	var doc document
	for i := 0; i < len(writes) && !w.failed(); i++ {
		row := &writes[i]
		if row.Op == schema.Delete {
			w.delete(row.action())
			continue
		}
		w.index(row.action(), func(dst []byte) []byte { return doc.append(dst, row) })
		doc.count(row.Table.Name)
	}
	result, err := w.finish()
	for _, number := range result.doubtful {
		t.repairs.add(&writes[number])
	}
	if err != nil {
		return fmt.Errorf("write rows: %w", err)
	}
	if err := t.fileLetters(ctx, writes, result.rejected); err != nil {
		return fmt.Errorf("write dead letters: %w", err)
	}
	return nil
}
