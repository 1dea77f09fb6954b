package broker

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"
	"golang.org/x/sync/errgroup"
)

const (
	fetchVersion        = 11
	fetchWait           = time.Second
	fetchBytes          = 4 << 20
	fetchPartitionBytes = 1 << 20
)

// Follow fetches the partitions from the given offsets and sends what arrives, in order within each
// partition, until an error. While the receiver is busy it holds one answer from each broker, and fetches no more.
func (c *Client) Follow(ctx context.Context, topic string, from map[int]int64, out chan<- []*Fetched) error {
	groups, err := c.byLeader(ctx, topic, slices.Collect(maps.Keys(from)))
	if err != nil {
		return err
	}
	g, ctx := errgroup.WithContext(ctx)
	for _, partitions := range groups {
		offsets := maps.Clone(from)
		g.Go(func() error {
			for {
				fetched, err := c.fetch(ctx, topic, partitions, offsets)
				if err != nil {
					return err
				}
				select {
				case out <- fetched:
				case <-ctx.Done():
					return ctx.Err()
				}
				// A broker fills its answer in the order asked. Without rotation, a backlog in the first partitions
				// would starve the last.
				partitions = append(partitions[1:], partitions[0])
			}
		})
	}
	return g.Wait()
}

// ReadSpan passes the records of a span to visit.
func (c *Client) ReadSpan(
	ctx context.Context, topic string, partition int, span Span, visit func(*Record) error,
) error {
	done := errors.New("end of span")
	for offsets := map[int]int64{partition: span.First}; offsets[partition] < span.Next; {
		fetched, err := c.fetch(ctx, topic, []int{partition}, offsets)
		for _, f := range fetched {
			for err == nil && !f.Empty() {
				_, err = f.ReadBatch(func(r *Record) error {
					if r.Offset >= span.Next {
						return done
					}
					return visit(r)
				})
			}
		}
		if errors.Is(err, done) {
			break
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// fetch asks one broker once, and advances the offsets past what it returns.
func (c *Client) fetch(ctx context.Context, topic string, partitions []int, offsets map[int]int64) ([]*Fetched, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout+fetchWait)
	defer cancel()
	asked := fetch.RequestTopic{Topic: topic}
	for _, p := range partitions {
		asked.Partitions = append(asked.Partitions, fetch.RequestPartition{
			Partition: int32(p), CurrentLeaderEpoch: -1, FetchOffset: offsets[p], LogStartOffset: -1,
			PartitionMaxBytes: fetchPartitionBytes,
		})
	}
	res, err := c.transport.RoundTrip(ctx, c.admin.Addr, &rawFetch{fetch.Request{
		ReplicaID: -1, MaxWaitTime: int32(fetchWait.Milliseconds()), MinBytes: 1, MaxBytes: fetchBytes,
		SessionEpoch: -1, Topics: []fetch.RequestTopic{asked},
	}})
	var fetched []*Fetched
	if err == nil {
		fetched, err = res.(rawAnswer).parse()
	}
	if err != nil {
		return nil, c.failed("fetch from "+topic, err)
	}
	more := false
	for _, f := range fetched {
		f.from = offsets[f.Partition]
		offsets[f.Partition] = f.trim()
		more = more || offsets[f.Partition] < f.end
	}
	for _, f := range fetched {
		f.More = more
	}
	return slices.DeleteFunc(fetched, (*Fetched).Empty), nil
}

// rawFetch is a fetch request whose answer is not decoded. kafka-go still routes it, connects and logs in.
type rawFetch struct{ fetch.Request }

func (*rawFetch) Required(map[protocol.ApiKey]int16) bool { return true }

func (r *rawFetch) RawExchange(conn io.ReadWriter) (protocol.Message, error) {
	if err := protocol.WriteRequest(conn, fetchVersion, 0, "shardstream", &r.Request); err != nil {
		return nil, err
	}
	var size int32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size < 0 {
		return nil, errCorrupt
	}
	answer := make(rawAnswer, size)
	_, err := io.ReadFull(conn, answer)
	return answer, err
}

type rawAnswer []byte

func (rawAnswer) ApiKey() protocol.ApiKey { return protocol.Fetch } //nolint:revive,staticcheck // kafka-go's name

// parse reads a response of fetchVersion. The batches in the result share its memory.
func (a rawAnswer) parse() ([]*Fetched, error) {
	c := cursor{data: a}
	c.take(8) // correlation id, throttle time
	if code := c.fixed(2); code != 0 {
		return nil, kafka.Error(code)
	}
	c.take(4) // session
	var fetched []*Fetched
	for topics := c.fixed(4); topics > 0 && !c.bad; topics-- {
		c.take(int(c.fixed(2))) // name
		for partitions := c.fixed(4); partitions > 0 && !c.bad; partitions-- {
			f := &Fetched{Partition: int(c.fixed(4))}
			if code := c.fixed(2); code != 0 {
				return nil, fmt.Errorf("partition %d: %w", f.Partition, kafka.Error(code))
			}
			f.end = c.fixed(8)
			c.take(16)                   // last stable and first offsets
			c.take(16 * int(c.fixed(4))) // aborted transactions
			c.take(4)                    // preferred replica
			f.data = c.take(int(c.fixed(4)))
			fetched = append(fetched, f)
		}
	}
	if c.bad {
		return nil, errCorrupt
	}
	return fetched, nil
}
