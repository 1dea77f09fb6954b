package capture

import (
	"context"
	"encoding/json"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
)

// Erase publishes an era in which a source has no rows, and gives its history. It needs nothing of the shard.
// Targets drop whatever a reader that is still alive publishes afterwards, since that is of an earlier era.
func Erase(ctx context.Context, kafka *broker.Client, source string, tables []string) (broker.History, error) {
	state, err := kafka.ReadState(ctx)
	if err != nil {
		return broker.History{}, err
	}
	// A reader may be starting the very next era.
	last := state.Sources[source]
	history := broker.History{Era: last.Era + 2, Beat: last.Beat + 1, Removed: true}
	if err := persist(ctx, func() error { return kafka.WriteHistory(ctx, source, history) }); err != nil {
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
	for part, control := range controls {
		data, err := json.Marshal(control)
		if err != nil {
			return history, err
		}
		var headers broker.Headers
		headers.Add(schema.HeaderPosition, schema.AppendPosition(nil, source, schema.Position{Era: history.Era, Part: uint64(part)}))
		headers.Add(schema.HeaderControl, data)
		for _, batch := range pending {
			batch.Append(nil, nil, &headers)
		}
	}
	return history, persist(ctx, func() error { return kafka.Produce(ctx, kafka.Changes, pending) })
}
