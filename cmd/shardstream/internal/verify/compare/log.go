package compare

import (
	"context"
	"maps"
	"slices"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// markWritten marks as inconclusive the suspects that have a record in the log between the ends of before and now.
// Reading the shard twice would not do, since a row can change and change back.
func (c *Comparison) markWritten(ctx context.Context, before []broker.Span, reads map[string]*shardRead) error {
	now, err := c.Kafka.Spans(ctx, c.Kafka.Changes)
	if err != nil {
		return err
	}
	consumer := &sink.Consumer{Config: c.Config, Kafka: c.Kafka, Until: now, Log: zerolog.Nop()}
	return consumer.ListenPartial(ctx, slices.Collect(maps.Keys(reads)), before, func(batch *sink.Batch) error {
		for _, work := range batch.Work {
			reads[work.View.Table].markChanged(work)
		}
		return nil
	})
}

func (r *shardRead) markChanged(work *sink.Work) {
	var identity []byte
	for _, change := range work.Changes {
		identity = change.Table.AppendIdentity(identity[:0], change.Row())
		if _, suspect := r.inconclusive[string(identity)]; !suspect {
			continue
		}
		for view, written := range r.written {
			if view.Err == nil && view.isChangedBy(change) {
				written[string(identity)] = true
			}
		}
	}
	if len(work.Sweeps) == 0 {
		return
	}
	// A sweep affects only its own keys. Each new tenant's schema causes one, which must not hide other tenants'
	// differences.
	all, keys := false, map[string]bool{}
	for _, sweep := range work.Sweeps {
		all = all || len(sweep.Keys) == 0
		for _, key := range sweep.Keys {
			keys[key] = true
		}
	}
	for suspect := range r.inconclusive {
		if all || keys[schema.SplitKey(suspect)[0]] {
			r.inconclusive[suspect] = true
		}
	}
}

// isChangedBy is false for an update that leaves the row's item as it is. Targets skip those, so a row that gets one
// each second would otherwise stay wrong, and always be too busy to compare.
func (v *View) isChangedBy(change *sink.Change) bool {
	if change.Op != schema.Update || change.KeyOnly() {
		return true
	}
	return !slices.Equal(v.expect(nil, change.Table, change.Before), v.expect(nil, change.Table, change.After))
}
