package broker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"
	"github.com/segmentio/kafka-go/protocol/rawproduce"

	"github.com/shardstream/shardstream/internal/parallel"
)

// buffers is a pool of buffers that each hold one batch, either encoded for a request or decompressed from an answer.
var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Produce makes one attempt to store a batch in each partition, with acks=all and one request per broker.
// It releases the stored batches and removes them from the map, so that calling it again retries the rest.
func (c *Client) Produce(ctx context.Context, topic string, pending map[int]*Batch) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	groups, err := c.byLeader(ctx, topic, slices.Collect(maps.Keys(pending)))
	if err != nil {
		return err
	}
	type outcome struct {
		stored []int
		err    error
	}
	outcomes := parallel.Map(slices.Collect(maps.Values(groups)), func(partitions []int) outcome {
		stored, err := c.produceToLeader(ctx, topic, partitions, pending)
		return outcome{stored, err}
	})
	for _, o := range outcomes {
		err = errors.Join(err, o.err)
		for _, p := range o.stored {
			pending[p].Release()
			delete(pending, p)
		}
	}
	if err == nil && len(pending) > 0 {
		err = errors.New("the answer left out a partition")
	}
	return c.failed("produce to "+topic, err)
}

func (c *Client) produceToLeader(
	ctx context.Context, topic string, partitions []int, pending map[int]*Batch,
) (stored []int, err error) {
	request := rawproduce.RequestTopic{Topic: topic}
	sealed := make([]*bytes.Buffer, len(partitions))
	for i, p := range partitions {
		sealed[i] = buffers.Get().(*bytes.Buffer)
		sealed[i].Reset()
		if err := pending[p].seal(sealed[i], c.compression); err != nil {
			return nil, err
		}
		request.Partitions = append(request.Partitions,
			rawproduce.RequestPartition{Partition: int32(p), RecordSet: protocol.RawRecordSet{Reader: sealed[i]}})
	}
	res, err := c.transport.RoundTrip(ctx, c.admin.Addr, &rawproduce.Request{
		Acks: int16(kafka.RequireAll), Timeout: int32(requestTimeout.Milliseconds()),
		Topics: []rawproduce.RequestTopic{request},
	})
	if err != nil {
		return nil, err // an abandoned request may still read the buffers, so they are not recycled
	}
	for _, buffer := range sealed {
		buffers.Put(buffer)
	}
	for _, t := range res.(*produce.Response).Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 {
				stored = append(stored, int(p.Partition))
			} else if err == nil {
				err = fmt.Errorf("partition %d: %w", p.Partition, kafka.Error(p.ErrorCode))
			}
		}
	}
	return stored, err
}
