// Package broker is the pipeline's access to Kafka: its topics, ordered writes, and reads that do not copy.
//
// Start with client.go. produce.go and fetch.go carry record batches, which batch.go encodes and records.go decodes.
// compacted.go reads and writes a compacted topic, and state.go the one that holds the pipeline's state.
package broker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/compress"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
	"golang.org/x/sync/semaphore"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
)

const (
	dialTimeout    = 5 * time.Second
	requestTimeout = 10 * time.Second
)

// ErrNoTopic means that one of the pipeline's topics does not exist.
var ErrNoTopic = errors.New("run `shardstream setup` to create it")

// Client is safe for concurrent use. It connects on demand.
type Client struct {
	// Changes, Schemas and State are the names of the pipeline's topics.
	Changes, Schemas, State string

	settings    config.Kafka
	compression compress.Compression
	transport   *kafka.Transport
	admin       *kafka.Client
	summaries   summarizer
	combiner    combiner
}

// New makes a client for the pipeline's topics.
func New(cfg *config.Config) (*Client, error) {
	c := &Client{Changes: cfg.Topic(), Schemas: cfg.SchemaTopic(), State: cfg.Name + ".state", settings: cfg.Kafka}
	c.summaries.turn, c.combiner.open = semaphore.NewWeighted(1), map[string]*combined{}
	tlsConfig, errTLS := cfg.Kafka.TLS.Client()
	mechanism, errSASL := saslMechanism(cfg.Kafka.SASL)
	if err := errors.Join(errTLS, errSASL, c.compression.UnmarshalText([]byte(cfg.Kafka.Compression))); err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	c.transport = &kafka.Transport{
		ClientID: "shardstream", DialTimeout: dialTimeout, TLS: tlsConfig, SASL: mechanism,
		MetadataTopics: []string{c.Changes, c.Schemas, c.State},
	}
	c.admin = &kafka.Client{Addr: kafka.TCP(cfg.Kafka.Brokers...), Transport: c.transport, Timeout: requestTimeout}
	return c, nil
}

func saslMechanism(login *config.SASL) (sasl.Mechanism, error) {
	switch {
	case login == nil:
		return nil, nil
	case login.Mechanism == "plain":
		return plain.Mechanism{Username: login.Username, Password: login.Password}, nil
	}
	hash := scram.SHA256
	if login.Mechanism == "scram-sha-512" {
		hash = scram.SHA512
	}
	mechanism, err := scram.Mechanism(hash, login.Username, login.Password)
	if err != nil {
		// The library's error quotes the password.
		return nil, errors.New("the SASL username or password has a character that SCRAM forbids")
	}
	return mechanism, nil
}

// Close drops idle connections. The client stays usable.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// failed wraps an error with the brokers and the action; a nil error stays nil. It also closes idle connections, which
// drops kafka-go's cached metadata: the library would otherwise go on using a leader for seconds after it has moved.
func (c *Client) failed(action string, err error) error {
	if err != nil && !errors.Is(err, context.Canceled) {
		c.transport.CloseIdleConnections()
	}
	return blame.On("kafka "+strings.Join(c.settings.Brokers, ",")+": "+action, err)
}

// Partitions describes a topic's partitions, in order.
func (c *Client) Partitions(ctx context.Context, topic string) ([]kafka.Partition, error) {
	res, err := c.admin.Metadata(ctx, &kafka.MetadataRequest{Topics: []string{topic}})
	if err == nil {
		err = res.Topics[0].Error
	}
	if errors.Is(err, kafka.UnknownTopicOrPartition) {
		err = fmt.Errorf("it does not exist: %w", ErrNoTopic)
	}
	if err != nil {
		return nil, c.failed("topic "+topic, err)
	}
	return res.Topics[0].Partitions, nil
}

// byLeader groups partitions by the broker that leads them, since one request goes to one broker.
func (c *Client) byLeader(ctx context.Context, topic string, partitions []int) (map[int][]int, error) {
	known, err := c.Partitions(ctx, topic)
	if err != nil {
		return nil, err
	}
	groups := map[int][]int{}
	for _, p := range partitions {
		if p >= len(known) {
			return nil, c.failed("topic "+topic,
				fmt.Errorf("it has no partition %d, so it was made anew: delete it and %w", p, ErrNoTopic))
		}
		groups[known[p].Leader.ID] = append(groups[known[p].Leader.ID], p)
	}
	return groups, nil
}

// Span is the offsets that a partition holds: from First up to, not including, Next.
type Span struct{ First, Next int64 }

// Spans gives the offsets of each of a topic's partitions.
func (c *Client) Spans(ctx context.Context, topic string) ([]Span, error) {
	partitions, err := c.Partitions(ctx, topic)
	if err != nil {
		return nil, err
	}
	var asked []kafka.OffsetRequest
	for p := range partitions {
		asked = append(asked, kafka.FirstOffsetOf(p), kafka.LastOffsetOf(p))
	}
	res, err := c.admin.ListOffsets(ctx, &kafka.ListOffsetsRequest{
		Topics: map[string][]kafka.OffsetRequest{topic: asked},
	})
	if err != nil {
		return nil, c.failed("offsets of "+topic, err)
	}
	spans := make([]Span, len(partitions))
	for _, p := range res.Topics[topic] {
		if p.Error != nil {
			return nil, c.failed("offsets of "+topic, p.Error)
		}
		spans[p.Partition] = Span{p.FirstOffset, p.LastOffset}
	}
	return spans, nil
}

// Partitioner gives the function from record key to partition: murmur2, as in Kafka's own producers.
// It is not safe for concurrent use.
func Partitioner(count int) func(key []byte) int {
	partitions := make([]int, count)
	for p := range partitions {
		partitions[p] = p
	}
	balancer := kafka.Murmur2Balancer{Consistent: true}
	return func(key []byte) int { return balancer.Balance(kafka.Message{Key: key}, partitions...) }
}
