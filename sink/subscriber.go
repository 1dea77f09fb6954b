package sink

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// subscriber is a Subscription's Target. It filters each batch for the handler, and asks for a backfill after a gap.
type subscriber struct {
	Filter
	plainViews
	handler      Handler
	subscription *Subscription
	wanted       map[string]bool
	// handled has, for each source in each partition, the losses that backfills have been asked for. Partitions count
	// their losses apart, since a failover can take records from only some of them.
	handled map[sourceInPartition]losses
	// asked has the end of a source's WAL just before the last request for a table. The backfill begins after that, so
	// it also serves the partitions that read of the same loss later.
	asked map[tableOfSource]schema.Position
}

type sourceInPartition struct {
	source    string
	partition int
}

type tableOfSource struct{ source, table string }

// losses is a checkpoint's count. It includes the era, because a failover can also lose the request for a backfill.
type losses struct {
	count int
	era   uint64
}

// healer asks for a backfill of some tables, and returns a position that it will begin after.
type healer func(source string, tables []string) (schema.Position, error)

func newSubscriber(s *Subscription, filter Filter, handler Handler) *subscriber {
	return &subscriber{
		Filter: filter, plainViews: filter.Tables, handler: handler, subscription: s, wanted: lists.Set(filter.Keys),
	}
}

func (t *subscriber) Name() string { return checkpoint.SubscriberPrefix + t.Filter.Name }

func (t *subscriber) Pace() Pace {
	pace := t.plainViews.Pace()
	pace.SweepsRegions = t.SweepsRegions
	return pace
}

func (t *subscriber) Checkpoints(ctx context.Context) ([]Checkpoint, error) {
	t.handled, t.asked = map[sourceInPartition]losses{}, map[tableOfSource]schema.Position{}
	checkpoints, err := t.handler.Checkpoints(ctx)
	if err != nil {
		return nil, err
	}
	askedAlready := func(string, []string) (schema.Position, error) { return schema.Position{}, nil }
	return checkpoints, t.eachNewLoss(checkpoints, askedAlready)
}

// Apply asks for a backfill before the checkpoint that records the gap is stored, so that a crash cannot forget it.
func (t *subscriber) Apply(ctx context.Context, batch *Batch) error {
	err := t.eachNewLoss(batch.Checkpoints, func(source string, tables []string) (schema.Position, error) {
		shard := t.subscription.shards[source]
		if shard == nil {
			return schema.Position{}, nil
		}
		end, err := shard.WALEnd(ctx)
		if err != nil {
			return schema.Position{}, blame.On("shard "+source, pg.NotSetUp(err))
		}
		return schema.Position{Era: end.Era, Commit: end.LSN}, t.subscription.backfill(ctx, shard, tables)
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

// eachNewLoss calls heal for each source that has new losses in a partition.
func (t *subscriber) eachNewLoss(checkpoints []Checkpoint, heal healer) error {
	for _, c := range checkpoints {
		state, err := checkpoint.Parse(c.Ledger)
		if err != nil {
			return err
		}
		for source, from := range state.Sources {
			key, now := sourceInPartition{source, c.Partition}, losses{from.Losses, from.Highest.Era}
			if now.count == 0 || now == t.handled[key] {
				continue
			}
			if tables := t.tablesToHeal(source, from); len(tables) > 0 {
				asked, err := heal(source, tables)
				if err != nil {
					return err
				}
				for _, table := range tables {
					t.asked[tableOfSource{source, table}] = asked
				}
			}
			t.handled[key] = now
		}
	}
	return nil
}

// tablesToHeal lists a partition's incomplete tables, apart from those with a backfill that begins after the loss.
func (t *subscriber) tablesToHeal(source string, from *checkpoint.Source) (tables []string) {
	read := schema.Position{Era: from.Highest.Era, Commit: max(from.Highest.Commit, from.Through)}
	for _, id := range from.Missing {
		table := plainTable(id)
		// A backfill of a paused view is declined with another gap, which would ask for another backfill.
		if from.Paused[id] == "" && !from.Filling(id, t.keysOf(table)) &&
			read.Compare(t.asked[tableOfSource{source, table}]) >= 0 {
			tables = append(tables, table)
		}
	}
	return tables
}

// keysOf gives the filter's keys, unless the table has no shard key to filter by.
func (t *subscriber) keysOf(table string) []string {
	if entry, _ := t.subscription.consumer.Config.Table(table); entry.Reference != "" {
		return nil
	}
	return t.Keys
}
