package sink

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/checkpoint"
)

// resume loads the partitions' ledgers. A target with none starts at the oldest record.
func (r *reading) resume(ctx context.Context, assigned []int) error {
	// Checkpoints come first: a rebuild freezes views before it resets them.
	checkpoints, err := r.Target.Checkpoints(ctx)
	if err != nil {
		return err
	}
	if err := r.track(checkpoint.Set{}, checkpoints); err != nil {
		return err
	}
	if r.views, err = loadViews(ctx, r.Consumer); err != nil {
		return err
	}
	spans, err := r.Kafka.Spans(ctx, r.Kafka.Changes)
	if err != nil {
		return err
	}
	for _, id := range assigned {
		if id >= len(spans) {
			return fmt.Errorf("topic %s has lost partition %d", r.Kafka.Changes, id)
		}
		r.partitions[id] = &partition{State: checkpoint.New(spans[id].First), id: id, pieces: pieces{}, views: r.views, batch: r.batch}
	}
	for _, c := range checkpoints {
		p := r.partitions[c.Partition]
		if p == nil {
			continue
		}
		state, err := checkpoint.Parse(c.Ledger)
		if err != nil {
			return err
		}
		if len(state.Sources) == 0 {
			state.Next = max(state.Next, p.Next) // it has heard from no shard, so retention cannot have cost it anything
		}
		p.State, p.revision = state, c.Revision
		for _, id := range state.Views {
			r.views.of(plainTable(id))
		}
	}
	r.views.added = func(id string) {
		for _, p := range r.partitions {
			p.AddView(id, r.views.expected)
			r.batch.touch(p)
		}
	}
	for _, p := range r.partitions {
		p.read = p.Next - p.Rewind
		p.SetViews(r.views.ids, r.views.expected)
		// Writing each checkpoint at once fences the partition's last writer.
		r.batch.touch(p)
	}
	r.batch.urgent = true
	return r.checkLog(ctx)
}

func (r *reading) checkLog(ctx context.Context) error {
	spans, err := r.Kafka.Spans(ctx, r.Kafka.Changes)
	if err != nil {
		return err
	}
	for id, p := range r.partitions {
		var span broker.Span
		if id < len(spans) {
			span = spans[id]
		}
		if err := p.CheckLog(ctx, r.Kafka, r.Target.Name(), id, span); err != nil {
			return err
		}
	}
	return nil
}
