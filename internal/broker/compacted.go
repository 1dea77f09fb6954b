package broker

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/shardstream/shardstream/schema"
)

// Put stores a value under a key in a compacted topic.
func (c *Client) Put(ctx context.Context, topic, key string, value []byte) error {
	batch := NewBatch()
	batch.Append([]byte(key), value, &Headers{})
	return c.Produce(ctx, topic, map[int]*Batch{0: batch})
}

// Latest reads the last value of every key in a compacted topic.
func (c *Client) Latest(ctx context.Context, topic string) (map[string][]byte, error) {
	spans, err := c.Spans(ctx, topic)
	if err != nil {
		return nil, err
	}
	values := map[string][]byte{}
	return values, c.ReadSpan(ctx, topic, 0, spans[0], func(r *Record) error {
		values[string(r.Key)] = bytes.Clone(r.Value)
		return nil
	})
}

// History is what has been published of one source. It lives in Kafka, so that it outlives
// a restore of the shard and can be compared with what the shard remembers.
type History struct {
	Era      uint64 `json:"era"`
	System   string `json:"system"`
	Timeline int32  `json:"timeline"`
	Beat     int64  `json:"beat"`
	// Start is how the era began.
	Start schema.Era `json:"start"`
	// Drained is set while the shard is paused with everything published.
	Drained bool `json:"drained,omitempty"`
}

// State is the content of the state topic.
type State struct {
	// Partitions is how many partitions of the changes topic are in use. It is 0 before setup.
	Partitions int
	Sources    map[string]History
}

const (
	stateFormat  = 1
	layoutKey    = "layout"
	sourcePrefix = "source:"
)

type layout struct {
	Format     int `json:"format"`
	Partitions int `json:"partitions"`
}

// ReadState reads the state topic.
func (c *Client) ReadState(ctx context.Context) (State, error) {
	values, err := c.Latest(ctx, c.State)
	state := State{Sources: map[string]History{}}
	if err != nil || values[layoutKey] == nil {
		return state, err
	}
	var pinned layout
	if err := json.Unmarshal(values[layoutKey], &pinned); err != nil || pinned.Format != stateFormat {
		return state, fmt.Errorf("topic %s is not in format %d: a newer release or another program wrote it", c.State, stateFormat)
	}
	state.Partitions = pinned.Partitions
	for key, value := range values {
		if source, ok := bytes.CutPrefix([]byte(key), []byte(sourcePrefix)); ok {
			var history History
			if err := json.Unmarshal(value, &history); err != nil {
				return state, fmt.Errorf("topic %s, key %s: %w", c.State, key, err)
			}
			state.Sources[string(source)] = history
		}
	}
	return state, nil
}

// PinPartitions fixes the number of partitions that keys are hashed over.
func (c *Client) PinPartitions(ctx context.Context, count int) error {
	return c.putState(ctx, layoutKey, layout{stateFormat, count})
}

// WriteHistory replaces a source's history.
func (c *Client) WriteHistory(ctx context.Context, source string, history History) error {
	return c.putState(ctx, sourcePrefix+source, history)
}

func (c *Client) putState(ctx context.Context, key string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return c.Put(ctx, c.State, key, data)
}
