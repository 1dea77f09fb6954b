package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/schema"
)

// History records how far one shard's changes have been published. It is stored in Kafka, so that it survives a restore
// of the shard. Capture detects the restore by comparing it with the shard's own state.
type History struct {
	Era      uint64 `json:"era"`
	System   string `json:"system"`
	Timeline int32  `json:"timeline"`
	Beat     int64  `json:"beat"`
	// Last is the last commit that records may have been published of, by the time Written, in Unix milliseconds.
	Last    schema.Commit `json:"last,omitzero"`
	Written int64         `json:"written,omitempty"`
	// Final is set if the session has ended and has sent all its records, so that none is of a commit after Last.
	Final bool `json:"final,omitempty"`
	// Rewound is set once capture has found that the shard no longer has that commit.
	Rewound bool `json:"rewound,omitempty"`
	// Start is how the era began.
	Start schema.Era `json:"start"`
	// Drained is set while the shard is paused with everything published. Closing is the shard's beat after that.
	Drained bool  `json:"drained,omitempty"`
	Closing int64 `json:"closing,omitempty"`
	// Removed is set once the source has been removed, so that targets delete its rows.
	Removed bool `json:"removed,omitempty"`
}

func (h History) before(other History) bool {
	order := cmp.Or(cmp.Compare(h.Era, other.Era), cmp.Compare(h.Beat, other.Beat))
	return order < 0 || order == 0 && (other.Drained && !h.Drained || h.Last.LSN < other.Last.LSN)
}

// State is the content of the state topic.
type State struct {
	// Partitions is how many partitions of the changes topic are in use. It is 0 before setup.
	Partitions int                `json:"partitions"`
	Sources    map[string]History `json:"sources"`
}

const (
	stateFormat     = 1
	partitioningKey = "layout"
	sourcePrefix    = "source:"
)

var errStateFormat = fmt.Errorf("it is not in format %d: a newer release or another program wrote it", stateFormat)

// partitioning is the state topic's record of how many partitions keys are hashed over.
type partitioning struct {
	Format     int `json:"format"`
	Partitions int `json:"partitions"`
}

// ReadState reads the state topic, from its last summary on.
func (c *Client) ReadState(ctx context.Context) (State, error) {
	read, unread, err := c.lastSummary(ctx)
	if err == nil {
		err = c.advance(ctx, &read, unread)
	}
	return read.State, err
}

// apply takes a record of the state topic. For each source it keeps the most advanced history, which is not always the
// last one: a process that has been replaced can still write an older one.
func (s *State) apply(r *Record) error {
	key := string(r.Key)
	if key == partitioningKey {
		var pinned partitioning
		if err := json.Unmarshal(r.Value, &pinned); err != nil || pinned.Format != stateFormat {
			return errStateFormat
		}
		s.Partitions = pinned.Partitions
	}
	if sourceAndEra, ok := strings.CutPrefix(key, sourcePrefix); ok {
		history := History{Written: r.Timestamp} // an earlier release did not store the time
		if err := json.Unmarshal(r.Value, &history); err != nil {
			return fmt.Errorf("key %s: %w", key, err)
		}
		if source, _, _ := strings.Cut(sourceAndEra, ":"); !history.before(s.Sources[source]) {
			s.Sources[source] = history
		}
	}
	return nil
}

// PinPartitions fixes the number of partitions that keys are hashed over.
func (c *Client) PinPartitions(ctx context.Context, count int) error {
	return c.putState(ctx, partitioningKey, partitioning{stateFormat, count})
}

// WriteHistory advances a source's history. Each era has its own key, so that compaction
// cannot let a late write by a replaced capture process overwrite a newer era.
func (c *Client) WriteHistory(ctx context.Context, source string, history History) error {
	c.summaries.histories.Add(1)
	return c.putState(ctx, fmt.Sprint(sourcePrefix, source, ":", history.Era), history)
}

func (c *Client) putState(ctx context.Context, key string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return c.ProduceCombined(ctx, c.State, oneRecord(key, data))
}
