package capture

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// Erase removes a shard's rows from every target, without connecting to the shard. It starts a new era, publishes a
// truncate of each table in it, and returns the history that it wrote. named lists the tables in the configuration.
//
// If a Reader of the shard is still running, targets drop what it publishes afterwards, since that is of an earlier
// era.
func Erase(ctx context.Context, kafka *broker.Client, source string, named []string) (broker.History, error) {
	tables, err := publishedTables(ctx, kafka, named)
	if err != nil {
		return broker.History{}, err
	}
	state, err := kafka.ReadState(ctx)
	if err != nil {
		return broker.History{}, err
	}
	// Skip one era, because a reader may be starting the next at this moment.
	last := state.Sources[source]
	history := broker.History{Era: last.Era + 2, Beat: last.Beat + 1, Removed: true}
	if err := retryKafka(ctx, func() error { return kafka.WriteHistory(ctx, source, history) }); err != nil {
		return history, err
	}
	controls := []schema.Control{{Era: &history.Start}}
	for _, table := range tables {
		controls = append(controls, schema.Control{Truncate: &schema.Truncate{Table: table}})
	}
	controls = append(controls, schema.Control{
		Progress: &schema.Progress{Beat: history.Beat, Partitions: state.Partitions, Awaited: true},
	})
	pending := map[int]*broker.Batch{}
	for partition := range state.Partitions {
		pending[partition] = broker.NewBatch()
	}
	p := publisher{source: source, position: schema.Position{Era: history.Era}}
	for _, control := range controls {
		if err := p.controlHeaders(control); err != nil {
			return history, err
		}
		for _, batch := range pending {
			batch.Append(nil, nil, &p.headers)
		}
	}
	return history, retryKafka(ctx, func() error { return kafka.Produce(ctx, kafka.Changes, pending) })
}

// publishedTables returns the named tables and every table in the schemas topic. A dead shard cannot be asked which
// tables the configuration's patterns matched on it.
func publishedTables(ctx context.Context, kafka *broker.Client, named []string) ([]string, error) {
	schemas, err := kafka.Latest(ctx, kafka.Schemas)
	if err != nil {
		return nil, err
	}
	tables := slices.Clone(named)
	for _, data := range schemas {
		table, err := schema.ParseTable(data)
		if err != nil {
			return nil, err
		}
		tables = append(tables, table.Name)
	}
	return lists.Union(tables), nil
}
