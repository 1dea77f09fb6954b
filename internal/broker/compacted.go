package broker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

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
	values := map[string][]byte{}
	return values, c.readAll(ctx, topic, func(r *Record) error {
		values[string(r.Key)] = bytes.Clone(r.Value)
		return nil
	})
}

func (c *Client) readAll(ctx context.Context, topic string, visit func(*Record) error) error {
	spans, err := c.Spans(ctx, topic)
	if err != nil {
		return err
	}
	return c.ReadSpan(ctx, topic, 0, spans[0], visit)
}

// History records how far one shard's changes have been published. It is stored in Kafka, so that it survives a restore
// of the shard. Capture detects the restore by comparing it with the shard's own state.
type History struct {
	Era      uint64 `json:"era"`
	System   string `json:"system"`
	Timeline int32  `json:"timeline"`
	Beat     int64  `json:"beat"`
	// Start is how the era began.
	Start schema.Era `json:"start"`
	// Drained is set while the shard is paused with everything published.
	Drained bool `json:"drained,omitempty"`
	// Removed is set once the source has been removed, so that targets delete its rows.
	Removed bool `json:"removed,omitempty"`
}

func (h History) before(other History) bool {
	order := cmp.Or(cmp.Compare(h.Era, other.Era), cmp.Compare(h.Beat, other.Beat))
	return order < 0 || order == 0 && other.Drained && !h.Drained
}

// State is the content of the state topic.
type State struct {
	// Partitions is how many partitions of the changes topic are in use. It is 0 before setup.
	Partitions int
	Sources    map[string]History
}

const (
	stateFormat     = 1
	partitioningKey = "layout"
	sourcePrefix    = "source:"
)

// partitioning is the state topic's record of how many partitions keys are hashed over.
type partitioning struct {
	Format     int `json:"format"`
	Partitions int `json:"partitions"`
}

// ReadState reads the state topic. For each source it keeps the most advanced history, which is not always the last
// one: a process that has been replaced can still write an older one.
func (c *Client) ReadState(ctx context.Context) (State, error) {
	state := State{Sources: map[string]History{}}
	err := c.readAll(ctx, c.State, func(r *Record) error {
		key := string(r.Key)
		if key == partitioningKey {
			var pinned partitioning
			if err := json.Unmarshal(r.Value, &pinned); err != nil || pinned.Format != stateFormat {
				return fmt.Errorf("topic %s is not in format %d: a newer release or another program wrote it",
					c.State, stateFormat)
			}
			state.Partitions = pinned.Partitions
		}
		if sourceAndEra, ok := strings.CutPrefix(key, sourcePrefix); ok {
			var history History
			if err := json.Unmarshal(r.Value, &history); err != nil {
				return fmt.Errorf("topic %s, key %s: %w", c.State, key, err)
			}
			if source, _, _ := strings.Cut(sourceAndEra, ":"); !history.before(state.Sources[source]) {
				state.Sources[source] = history
			}
		}
		return nil
	})
	return state, err
}

// PinPartitions fixes the number of partitions that keys are hashed over.
func (c *Client) PinPartitions(ctx context.Context, count int) error {
	return c.putState(ctx, partitioningKey, partitioning{stateFormat, count})
}

// WriteHistory advances a source's history. Each era has its own key, so that compaction
// cannot let a late write by a replaced capture process overwrite a newer era.
func (c *Client) WriteHistory(ctx context.Context, source string, history History) error {
	return c.putState(ctx, fmt.Sprint(sourcePrefix, source, ":", history.Era), history)
}

func (c *Client) putState(ctx context.Context, key string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return c.Put(ctx, c.State, key, data)
}
