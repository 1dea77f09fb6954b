package sink

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/checkpoint"
)

// subscriber is a Subscription's Target: it narrows batches for the handler, and has gaps healed.
type subscriber struct {
	Filter
	plainViews
	handler      Handler
	subscription *Subscription
	wanted       map[string]bool
	// healed counts, by source, the losses that a backfill has been asked for.
	healed map[string]int
}

func newSubscriber(s *Subscription, filter Filter, handler Handler) *subscriber {
	t := &subscriber{Filter: filter, plainViews: filter.Tables, handler: handler, subscription: s, wanted: map[string]bool{}}
	for _, key := range filter.Keys {
		t.wanted[key] = true
	}
	return t
}

func (t *subscriber) Name() string { return "subscriber." + t.Filter.Name }

func (t *subscriber) Checkpoints(ctx context.Context) ([]Checkpoint, error) {
	t.healed = map[string]int{}
	checkpoints, err := t.handler.Checkpoints(ctx)
	if err != nil {
		return nil, err
	}
	return checkpoints, t.eachNewLoss(checkpoints, func(string, []string) error { return nil })
}

// Apply asks for a backfill before the checkpoint that records the gap is stored, so that a crash cannot forget it.
func (t *subscriber) Apply(ctx context.Context, batch *Batch) error {
	err := t.eachNewLoss(batch.Checkpoints, func(source string, tables []string) error {
		if shard := t.subscription.shards[source]; shard != nil {
			return t.subscription.backfill(ctx, shard, tables)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, work := range batch.Work {
		if len(t.keysOf(work.View.Table)) > 0 {
			work.Changes = slices.DeleteFunc(work.Changes, func(c *Change) bool {
				return c.Table.IsLocal(c.Row()) || !t.wanted[string(c.Key)]
			})
		}
	}
	batch.Work = slices.DeleteFunc(batch.Work, func(w *Work) bool { return len(w.Changes)+len(w.Sweeps) == 0 })
	return t.handler.Apply(ctx, batch)
}

func (t *subscriber) eachNewLoss(checkpoints []Checkpoint, heal func(source string, tables []string) error) error {
	for _, c := range checkpoints {
		ledger, err := checkpoint.Parse(c.Ledger)
		if err != nil {
			return err
		}
		for source, from := range ledger.Sources {
			if from.Losses <= t.healed[source] {
				continue
			}
			var tables []string
			for _, id := range from.Missing {
				// A backfill of a paused view is declined with another gap, which would ask for another backfill.
				if from.Paused[id] == "" {
					tables = append(tables, plainTable(id))
				}
			}
			if err := heal(source, tables); err != nil {
				return err
			}
			t.healed[source] = from.Losses
		}
	}
	return nil
}

func (t *subscriber) keysOf(table string) []string {
	if entry, _ := t.subscription.consumer.Config.Table(table); entry.Reference != "" {
		return nil
	}
	return t.Keys
}
