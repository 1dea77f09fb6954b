package broker

import (
	"bytes"
	"context"
)

// Put stores a value under a key in a compacted topic.
func (c *Client) Put(ctx context.Context, topic, key string, value []byte) error {
	return c.Produce(ctx, topic, oneRecord(key, value))
}

// oneRecord is for a compacted topic, which has one partition.
func oneRecord(key string, value []byte) map[int]*Batch {
	batch := NewBatch()
	batch.Append([]byte(key), value, &Headers{})
	return map[int]*Batch{0: batch}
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
