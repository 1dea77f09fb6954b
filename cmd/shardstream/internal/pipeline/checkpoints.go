package pipeline

import (
	"context"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// ReadTarget reads a target's views and its checkpoints.
func ReadTarget(ctx context.Context, target sink.Target) ([]sink.View, checkpoint.Set, error) {
	return managed.ReadViews(ctx, target)
}

// Completeness tells whether a view has all rows of every shard, and gives the reasons for which it is paused.
func (p *Pipeline) Completeness(checkpoints checkpoint.Set, view sink.View) (complete bool, paused []string) {
	complete = true
	for _, shard := range source.ShardsOf(p.Config, view.Table) {
		hasAll, reason := checkpoints.Complete(view.ID(), shard)
		complete = complete && hasAll
		if reason != "" {
			paused = append(paused, reason)
		}
	}
	return complete, paused
}

// Backlog counts the records that a target has yet to apply.
// It gives sink.ErrLogLost if the topic no longer continues where the checkpoints end.
func (p *Pipeline) Backlog(ctx context.Context, target sink.Target, checkpoints checkpoint.Set) (int64, error) {
	spans, err := p.Kafka.Spans(ctx, p.Kafka.Changes)
	if err != nil {
		return 0, err
	}
	var records int64
	for partition, span := range spans {
		stored := checkpoints[partition]
		if stored == nil || len(stored.Sources) == 0 {
			records += span.Next - span.First
			continue
		}
		if err := stored.CheckLog(ctx, p.Kafka, target.Name(), partition, span); err != nil {
			return 0, err
		}
		records += span.Next - stored.Next
	}
	return records, nil
}
