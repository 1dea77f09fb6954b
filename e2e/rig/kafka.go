package rig

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"
)

// Record is a record of the changes topic, as any Kafka client sees it.
type Record struct {
	kafka.Message
	// Header has the headers by name. A control record has "control", and no value.
	Header map[string]string
}

// Change is a decoded record. One that was split has the Record of its last piece, with the whole value.
type Change struct {
	Record        `json:"-"`
	Op            string
	Before, After Row
	Source        struct{ Table, Shard string }
}

// Records reads all that the changes topic holds now, one partition after another, repeats included.
func (r *Rig) Records() []Record {
	r.T.Helper()
	return r.ReadTopic(r.Name + ".changes")
}

// ReadTopic is Records for any topic.
func (r *Rig) ReadTopic(topic string) (records []Record) {
	r.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	partitions, err := kafka.LookupPartitions(ctx, "tcp", r.Kafka.Addrs()[0], topic)
	require.NoError(r.T, err)
	for _, partition := range partitions {
		records = append(records, r.readPartition(ctx, partition)...)
	}
	return records
}

func (r *Rig) readPartition(ctx context.Context, partition kafka.Partition) (records []Record) {
	r.T.Helper()
	leader, err := kafka.DialPartition(ctx, "tcp", "", partition)
	require.NoError(r.T, err)
	defer leader.Close()
	next, end, err := leader.ReadOffsets()
	require.NoError(r.T, err)
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: r.Kafka.Addrs(), Topic: partition.Topic, Partition: partition.ID, MaxBytes: 16 << 20,
		MaxWait: 250 * time.Millisecond, ReadLagInterval: -1,
	})
	// Close waits for the fetch that is open.
	defer func() { go reader.Close() }()
	for next < end {
		message, err := reader.ReadMessage(ctx)
		require.NoError(r.T, err)
		record := Record{message, map[string]string{}}
		for _, header := range message.Headers {
			record.Header[header.Key] = string(header.Value)
		}
		records = append(records, record)
		next = message.Offset + 1
	}
	return records
}

// Changes decodes the Records of one table.
func (r *Rig) Changes(table string) (changes []Change) {
	r.T.Helper()
	pieces := map[string][]byte{}
	for _, record := range r.Records() {
		if record.Header["table"] != table {
			continue
		}
		if piece := strings.Split(record.Header["piece"], ":"); len(piece) > 1 {
			position := record.Header["position"]
			if piece[0] == "0" {
				pieces[position] = nil
			}
			pieces[position] = append(pieces[position], record.Value...)
			record.Value = pieces[position]
			if !isLast(piece[0], piece[1]) {
				continue
			}
		}
		change := Change{Record: record}
		require.NoError(r.T, decode(record.Value, &change))
		changes = append(changes, change)
	}
	return changes
}

func isLast(index, count string) bool {
	n, err := strconv.Atoi(index)
	return err == nil && strconv.Itoa(n+1) == count
}
