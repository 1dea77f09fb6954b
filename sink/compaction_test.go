//go:build long

package sink_test

import (
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
)

func (r *rig) alterTopic(settings map[string]string) {
	resource := kafka.IncrementalAlterConfigsRequestResource{
		ResourceType: kafka.ResourceTypeTopic, ResourceName: r.Kafka.Changes,
	}
	for name, value := range settings {
		resource.Configs = append(resource.Configs,
			kafka.IncrementalAlterConfigsRequestConfig{Name: name, Value: value})
	}
	res, err := r.admin().IncrementalAlterConfigs(r.t.Context(),
		&kafka.IncrementalAlterConfigsRequest{Resources: []kafka.IncrementalAlterConfigsRequestResource{resource}})
	require.NoError(r.t, err)
	require.NoError(r.t, res.Resources[0].Error)
}

func TestRecordsThatCompactionRemovedMakeTheViewIncomplete(t *testing.T) {
	r := newRig(t, 1)
	r.load(order(1, 1))
	// The record that the checkpoint ends at has a key of its own, and so survives.
	r.apply(r.a.Insert(order(2, 1)))
	removed := broker.Span{First: r.Ends()[0], Next: r.Ends()[0] + 1}
	r.Write(r.a.Insert(order(3, 1)), r.a.Insert(order(3, 2)))

	r.alterTopic(map[string]string{"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"})
	require.Eventually(t, func() bool {
		r.Write(r.a.Insert(order(4, 1))) // closes the segment
		found := false
		err := r.Kafka.ReadSpan(t.Context(), r.Kafka.Changes, 0, removed, func(*broker.Record) error {
			found = true
			return nil
		})
		return err == nil && !found
	}, timeout, 50*poll)
	r.alterTopic(map[string]string{"cleanup.policy": "delete"})

	r.apply(r.a.Progress())
	require.NotContains(t, r.rows(r.view), order(3, 1))
	require.False(t, r.complete(r.view))
	r.apply(append(r.a.Backfill(2, schema.Scope{IfMissing: true}, order(3, 1)), r.a.Progress())...)
	require.True(t, r.complete(r.view))
}
