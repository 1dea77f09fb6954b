package verify

import (
	"context"
	"maps"
	"slices"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// markWritten unsettles the suspects that have a record in the log between the spans' ends and now.
// Reading the shard twice would not do: a row can change and change back.
func (c *Comparison) markWritten(ctx context.Context, before []broker.Span, readings map[string]*reading) error {
	now, err := c.Kafka.Spans(ctx, c.Kafka.Changes)
	if err != nil {
		return err
	}
	consumer := &sink.Consumer{Config: c.Config, Kafka: c.Kafka, Until: now, Log: zerolog.Nop()}
	return consumer.Listen(ctx, slices.Collect(maps.Keys(readings)), before, func(batch *sink.Batch) error {
		for _, work := range batch.Work {
			readings[work.View.Table].hear(work)
		}
		return nil
	})
}

func (r *reading) hear(work *sink.Work) {
	var identity []byte
	for _, change := range work.Changes {
		identity = change.Table.AppendIdentity(identity[:0], change.Row())
		if _, suspect := r.unsettled[string(identity)]; suspect {
			r.unsettled[string(identity)] = true
		}
	}
	if len(work.Sweeps) == 0 {
		return
	}
	// A new tenant's schema brings a sweep of its key, which must not hide what is wrong with the other tenants' rows.
	whole, keys := false, map[string]bool{}
	for _, sweep := range work.Sweeps {
		whole = whole || len(sweep.Keys) == 0
		for _, key := range sweep.Keys {
			keys[key] = true
		}
	}
	for suspect := range r.unsettled {
		if whole || keys[schema.SplitKey(suspect)[0]] {
			r.unsettled[suspect] = true
		}
	}
}
