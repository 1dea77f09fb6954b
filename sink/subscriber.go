package sink

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/lists"
)

// subscriber is a Subscription's Target. It filters each batch for the handler, and asks for a backfill after a gap.
type subscriber struct {
	Filter
	plainViews
	handler      Handler
	subscription *Subscription
	wanted       map[string]bool
	// handled is, by source, the count of Losses up to which backfills have been asked for.
	handled map[string]int
}

func newSubscriber(s *Subscription, filter Filter, handler Handler) *subscriber {
	return &subscriber{
		Filter: filter, plainViews: filter.Tables, handler: handler, subscription: s, wanted: lists.Set(filter.Keys),
	}
}

func (t *subscriber) Name() string { return checkpoint.SubscriberPrefix + t.Filter.Name }

func (t *subscriber) Checkpoints(ctx context.Context) ([]Checkpoint, error) {
	t.handled = map[string]int{}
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

// eachNewLoss calls heal with the incomplete tables of each source whose Losses have risen.
func (t *subscriber) eachNewLoss(checkpoints []Checkpoint, heal func(source string, tables []string) error) error {
	for _, c := range checkpoints {
		state, err := checkpoint.Parse(c.Ledger)
		if err != nil {
			return err
		}
		for source, from := range state.Sources {
			if from.Losses <= t.handled[source] {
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
			t.handled[source] = from.Losses
		}
	}
	return nil
}

// keysOf gives the filter's keys, unless the table has no shard key to filter by.
func (t *subscriber) keysOf(table string) []string {
	if entry, _ := t.subscription.consumer.Config.Table(table); entry.Reference != "" {
		return nil
	}
	return t.Keys
}
