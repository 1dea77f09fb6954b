package capture

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
)

// Erase publishes an era in which a source has no rows, and gives its history. It needs nothing of the shard.
// Targets drop whatever a reader that is still alive publishes afterwards, since that is of an earlier era.
func Erase(ctx context.Context, kafka *broker.Client, source string, named []string) (broker.History, error) {
	tables, err := publishedTables(ctx, kafka, named)
	if err != nil {
		return broker.History{}, err
	}
	state, err := kafka.ReadState(ctx)
	if err != nil {
		return broker.History{}, err
	}
	// A reader may be starting the very next era.
	last := state.Sources[source]
	history := broker.History{Era: last.Era + 2, Beat: last.Beat + 1, Removed: true}
	if err := retryKafka(ctx, func() error { return kafka.WriteHistory(ctx, source, history) }); err != nil {
		return history, err
	}
	controls := []schema.Control{{Era: &history.Start}}
	for _, table := range tables {
		controls = append(controls, schema.Control{Truncate: &schema.Truncate{Table: table}})
	}
	controls = append(controls, schema.Control{Progress: &schema.Progress{Beat: history.Beat, Partitions: state.Partitions, Awaited: true}})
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

// publishedTables adds every table that has a schema in Kafka, since a dead shard cannot tell what its patterns matched.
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
	return slices.Compact(slices.Sorted(slices.Values(tables))), nil
}
