package sinktest

import (
	"encoding/json"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
)

// timeout bounds every wait. It is generous, since only a failing test uses it up.
const timeout = 90 * time.Second

// Log is a uniquely named pipeline's topics on the shared broker.
type Log struct {
	Config *config.Config
	Kafka  *broker.Client

	t         testing.TB
	partition func(key []byte) int
	published map[string]bool
}

// NewLog creates the topics.
func NewLog(t testing.TB, partitions int) *Log {
	t.Helper()
	cfg := Config(stacktest.Name("sinktest"))
	cfg.Kafka = config.Kafka{
		Brokers: stacktest.Kafka(t).Addrs(), Partitions: partitions, Retention: time.Hour, Compression: "lz4",
	}
	kafka, err := broker.New(cfg)
	require.NoError(t, err)
	t.Cleanup(kafka.Close)
	l := &Log{Config: cfg, Kafka: kafka, t: t, partition: broker.Partitioner(partitions)}
	l.CreateTopics()
	return l
}

// CreateTopics creates the topics that a consumer reads, for a test that has deleted them.
func (l *Log) CreateTopics() {
	l.t.Helper()
	topics, err := l.Kafka.Topics(l.t.Context())
	require.NoError(l.t, err)
	for _, topic := range topics {
		if topic.Topic != l.Kafka.State {
			require.NoError(l.t, l.Kafka.CreateTopic(l.t.Context(), topic, false))
		}
	}
	l.published = map[string]bool{}
}

// Partition is where the rows with this shard key go.
func (l *Log) Partition(key string) int { return l.partition([]byte(key)) }

// Write stores records behind their schemas, as one Kafka batch in each partition.
// A target therefore gets those of one partition in the same batch.
func (l *Log) Write(records ...Record) {
	l.t.Helper()
	all := make([]int, l.Config.Kafka.Partitions)
	for p := range all {
		all[p] = p
	}
	l.WriteTo(all, records...)
}

// WriteTo is Write by a reader that reaches only some partitions.
func (l *Log) WriteTo(partitions []int, records ...Record) {
	l.t.Helper()
	pending := map[int]*broker.Batch{}
	for _, record := range records {
		l.publish(record.Table)
		headers := l.headers(record)
		for _, p := range partitions {
			if record.Control != nil || p == l.partition(record.Key) {
				if pending[p] == nil {
					pending[p] = broker.NewBatch()
				}
				pending[p].Append(record.Key, record.Value, headers)
			}
		}
	}
	// A new partition has no leader for a moment.
	require.NoError(l.t, retry.For(l.t.Context(), timeout, func() error {
		return l.Kafka.Produce(l.t.Context(), l.Kafka.Changes, pending)
	}))
}

func (l *Log) publish(table *schema.Table) {
	if table == nil || l.published[table.Version()] {
		return
	}
	ctx := l.t.Context()
	require.NoError(l.t, retry.For(ctx, timeout, func() error {
		return l.Kafka.Put(ctx, l.Kafka.Schemas, table.Version(), table.JSON())
	}))
	l.published[table.Version()] = true
}

func (l *Log) headers(record Record) *broker.Headers {
	headers := &broker.Headers{}
	headers.Add(schema.HeaderPosition, schema.AppendPosition(nil, record.Source, record.Position))
	if record.Control != nil {
		if progress := record.Control.Progress; progress != nil {
			progress.Partitions = l.Config.Kafka.Partitions
		}
		control, err := json.Marshal(record.Control)
		require.NoError(l.t, err)
		headers.Add(schema.HeaderControl, control)
		return headers
	}
	headers.Add(schema.HeaderTable, []byte(record.Table.Name))
	headers.Add(schema.HeaderSchema, []byte(record.Table.Version()))
	if record.Backfill != 0 {
		headers.Add(schema.HeaderBackfill, strconv.AppendInt(nil, record.Backfill, 10))
	}
	if record.Piece != nil {
		headers.Add(schema.HeaderPiece, record.Piece.Append(nil))
	}
	return headers
}

// Ends gives the offset after the last record of each partition.
func (l *Log) Ends() []int64 {
	l.t.Helper()
	spans, err := l.Kafka.Spans(l.t.Context(), l.Kafka.Changes)
	require.NoError(l.t, err)
	ends := make([]int64, len(spans))
	for p, span := range spans {
		ends[p] = span.Next
	}
	return ends
}
