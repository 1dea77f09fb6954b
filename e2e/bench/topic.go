package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/config"
)

// topic is where one run's changes go.
type topic struct {
	*broker.Client
	admin      *kafka.Client
	partitions int
}

// offsets maps each partition to an offset.
type offsets map[int]int64

func (o offsets) sum() (total int64) {
	for _, offset := range o {
		total += offset
	}
	return total
}

// openTopic reads a changes topic, whether or not it exists yet, and deletes it when the scope ends.
func (b *bench) openTopic(cfg *config.Config) (*topic, error) {
	client, err := broker.New(cfg)
	if err != nil {
		return nil, err
	}
	transport := &kafka.Transport{MetadataTopics: []string{client.Changes}}
	b.later(func(ctx context.Context) {
		_ = client.DeleteTopics(ctx)
		client.Close()
		transport.CloseIdleConnections()
	})
	return &topic{
		client, &kafka.Client{Addr: kafka.TCP(cfg.Kafka.Brokers...), Transport: transport}, cfg.Kafka.Partitions,
	}, nil
}

// newTopic is for a peer, and is made as setup makes ours.
func (b *bench) newTopic(ctx context.Context, name string, settings config.Kafka) (*topic, error) {
	t, err := b.openTopic(&config.Config{Name: name, Kafka: settings})
	if err != nil {
		return nil, err
	}
	topics, err := t.Topics(ctx)
	if err != nil {
		return nil, err
	}
	return t, t.CreateTopic(ctx, topics[0], false)
}

func (t *topic) start() offsets {
	start := offsets{}
	for p := range t.partitions {
		start[p] = 0
	}
	return start
}

// ends reads the partitions' end offsets. Spans would read their starts too, and cost the broker twice as much.
func (t *topic) ends(ctx context.Context) (offsets, error) {
	asked := make([]kafka.OffsetRequest, t.partitions)
	for p := range asked {
		asked[p] = kafka.LastOffsetOf(p)
	}
	answer, err := t.admin.ListOffsets(ctx, &kafka.ListOffsetsRequest{
		Topics: map[string][]kafka.OffsetRequest{t.Changes: asked},
	})
	if err != nil {
		return nil, err
	}
	ends := offsets{}
	for _, p := range answer.Topics[t.Changes] {
		ends[p.Partition], err = p.LastOffset, errors.Join(err, p.Error)
	}
	return ends, err
}

// awaitRecords gives the ends once there are count records after from.
func (t *topic) awaitRecords(ctx context.Context, from offsets, count int) (ends offsets, err error) {
	err = untilNoneLeft(ctx, func() (int64, error) {
		ends, err = t.ends(ctx)
		return from.sum() + int64(count) - ends.sum(), err
	})
	return ends, err
}

// awaitChanges reads on from some offsets until it has seen each of the changes 1 to count, and those of all records
// before through. It calls arrived with the first record of each change.
func (t *topic) awaitChanges(
	ctx context.Context, from, through offsets, count int, arrived func(n, partition int, offset int64),
) error {
	following, stop := context.WithCancel(ctx)
	defer stop()
	g, following := errgroup.WithContext(following)
	fetches := make(chan []*broker.Fetched)
	g.Go(func() error { return t.Follow(following, t.Changes, maps.Clone(from), fetches) })

	var seen []bool
	var partition int
	missing, unread := count, max(0, through.sum()-from.sum())
	visit := func(r *broker.Record) error {
		if r.Offset < through[partition] {
			unread--
		}
		n := changeNumber(r.Value)
		seen = append(seen, make([]bool, max(0, n+1-len(seen)))...)
		if n == 0 || seen[n] {
			return nil
		}
		seen[n] = true
		if n <= count {
			missing--
		}
		arrived(n, partition, r.Offset)
		return nil
	}
	for missing > 0 || unread > 0 {
		select {
		case fetched := <-fetches:
			for _, f := range fetched {
				for partition = f.Partition; !f.Empty(); {
					if _, err := f.ReadBatch(visit); err != nil {
						return err
					}
				}
			}
		case <-following.Done():
			return fmt.Errorf("%d of %d changes are not in Kafka: %w", missing, count, g.Wait())
		}
	}
	return nil
}

// changeNumber finds n in a record's new row, and gives 0 for a record that is no numbered change.
func changeNumber(value []byte) (n int) {
	_, after, _ := bytes.Cut(value, []byte(`"after":`))
	_, digits, _ := bytes.Cut(after, []byte(`"customer_name":"Customer `))
	for ; len(digits) > 0 && digits[0] != '"'; digits = digits[1:] {
		n = n*10 + int(digits[0]-'0')
	}
	return n
}
