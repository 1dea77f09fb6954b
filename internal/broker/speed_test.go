package broker

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/segmentio/kafka-go/compress"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/stretchr/testify/require"
)

// These benchmarks are the reason for this package's own codec. Each runs it beside kafka-go's on the same records,
// with no broker.

const benchmarkRecords = 1000

type change struct {
	key, value []byte
	headers    []protocol.Header
}

// orderChanges returns records of the size and form that capture publishes for a narrow table.
func orderChanges() (changes []change) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range benchmarkRecords {
		merchant := random.IntN(10_000)
		value := fmt.Appendf(nil, `{"op":"u","table":"orders","key":{"id":%d},"after":{"id":%[1]d,"merchant_id":%d,`+
			`"customer_email":"customer%d@example.com","status":"paid","total":"%d.99","note":"%x",`+
			`"created_at":"2026-05-01T10:%02d:00Z"},"source":{"shard":"s1","lsn":%d}}`,
			i, merchant, random.Int32(), random.IntN(500), random.Uint64(), i%60, 1<<32+200*i)
		position := protocol.Header{Key: "position", Value: fmt.Appendf(nil, "%032x", 1<<32+200*i)}
		changes = append(changes, change{fmt.Append(nil, merchant), value, []protocol.Header{position}})
	}
	return changes
}

func encodeOwn(out *bytes.Buffer, compression compress.Compression, changes []change) error {
	batch := NewBatch()
	defer batch.Release()
	var headers Headers
	for _, c := range changes {
		headers.Reset()
		headers.Add(c.headers[0].Key, c.headers[0].Value)
		batch.Append(c.key, c.value, &headers)
	}
	return batch.seal(out, compression)
}

// measure reports the time that a pass over all the records takes for each of them.
func measure(b *testing.B, name string, pass func() error) {
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			require.NoError(b, pass())
		}
		b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*benchmarkRecords), "ns/record")
	})
}

func BenchmarkEncodeBesideKafkaGo(b *testing.B) {
	changes, records := orderChanges(), make([]protocol.Record, benchmarkRecords)
	var out bytes.Buffer
	for _, compression := range []compress.Compression{compress.None, compress.Snappy} {
		measure(b, compression.String()+"/own", func() error {
			out.Reset()
			return encodeOwn(&out, compression, changes)
		})
		measure(b, compression.String()+"/kafka-go", func() error {
			out.Reset()
			for i, c := range changes {
				records[i].Key, records[i].Value = protocol.NewBytes(c.key), protocol.NewBytes(c.value)
				records[i].Headers = c.headers
			}
			set := protocol.RecordSet{
				Version: 2, Attributes: protocol.Attributes(compression), Records: protocol.NewRecordReader(records...),
			}
			_, err := set.WriteTo(&out)
			return err
		})
	}
}

func BenchmarkDecodeBesideKafkaGo(b *testing.B) {
	changes, want := orderChanges(), 0
	for _, c := range changes {
		want += len(c.key) + len(c.value) + len(c.headers[0].Value)
	}
	for _, compression := range []compress.Compression{compress.None, compress.Snappy} {
		var batch bytes.Buffer
		require.NoError(b, encodeOwn(&batch, compression, changes))
		for _, decoder := range []struct {
			name   string
			decode func(sizedBatch []byte) (int, error)
		}{{"own", decodeOwn}, {"kafka-go", decodeWithKafkaGo}} {
			measure(b, compression.String()+"/"+decoder.name, func() error {
				got, err := decoder.decode(batch.Bytes())
				if err == nil && got != want {
					return fmt.Errorf("read %d bytes of %d", got, want)
				}
				return err
			})
		}
	}
}

// decodeOwn counts the bytes of the keys, values and header values in a batch.
func decodeOwn(sizedBatch []byte) (total int, err error) {
	_, err = (&Fetched{data: sizedBatch[4:]}).ReadBatch(func(r *Record) error {
		total += len(r.Key) + len(r.Value)
		for _, value := range r.Headers() {
			total += len(value)
		}
		return nil
	})
	return total, err
}

// decodeWithKafkaGo does as decodeOwn. It copies keys and values into one reused buffer, which is the cheapest way
// to see their bytes.
func decodeWithKafkaGo(sizedBatch []byte) (total int, err error) {
	var set protocol.RecordSet
	if _, err := set.ReadFrom(bytes.NewBuffer(sizedBatch)); err != nil {
		return 0, err
	}
	buffer := make([]byte, 1<<10)
	for {
		record, err := set.Records.ReadRecord()
		if errors.Is(err, io.EOF) {
			return total, nil
		}
		if err != nil {
			return 0, err
		}
		for _, part := range []protocol.Bytes{record.Key, record.Value} {
			n, err := io.ReadFull(part, buffer[:part.Len()])
			if err = errors.Join(err, part.Close()); err != nil {
				return 0, err
			}
			total += n
		}
		total += len(record.Headers[0].Value)
	}
}
