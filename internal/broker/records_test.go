package broker

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/compress"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
)

var compressions = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// assorted has lengths and offsets on both sides of where a varint grows, and is large enough to be compressed.
func assorted() (messages []message) {
	for i := range 140 {
		messages = append(messages, message{
			int64(i), bytes.Repeat([]byte("k"), i+1), bytes.Repeat([]byte{byte(i)}, 8120+i),
			map[string]string{"position": "v1", "empty": ""},
		})
	}
	messages[1].Key, messages[1].Value = nil, nil
	messages[2].Headers = map[string]string{}
	return messages
}

func TestAnotherClientReadsWhatIsWritten(t *testing.T) {
	for _, compression := range compressions {
		t.Run(compression, func(t *testing.T) {
			t.Parallel()
			c, written := setUp(t, newClient(t, compression)), assorted()
			for _, part := range [][]message{written[:100], written[100:]} {
				require.NoError(t, c.Produce(t.Context(), c.Changes, map[int]*Batch{1: batchOf(part...)}))
			}
			reader := kafka.NewReader(kafka.ReaderConfig{
				Brokers: c.settings.Brokers, Topic: c.Changes, Partition: 1, MaxWait: 100 * time.Millisecond,
			})
			defer reader.Close()
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			for _, want := range written {
				m, err := reader.ReadMessage(ctx)
				require.NoError(t, err)
				got := message{m.Offset, m.Key, m.Value, map[string]string{}}
				for _, h := range m.Headers {
					got.Headers[h.Key] = string(h.Value)
				}
				require.Equal(t, want, got)
				require.WithinDuration(t, time.Now(), m.Time, timeout)
			}
			require.Equal(t, written, readSpan(t, c, 1, Span{0, int64(len(written))}))
		})
	}
}

func TestAHeaderCanBeAddedToTheLastRecord(t *testing.T) {
	c, written := setUp(t, newClient(t, "none")), assorted()
	for i := range written {
		batch := batchOf(written[max(0, i-1) : i+1]...)
		batch.AddToLast("late", []byte("yes"))
		require.NoError(t, c.Produce(t.Context(), c.Changes, map[int]*Batch{1: batch}))
	}
	read := readSpan(t, c, 1, Span{0, int64(2*len(written) - 1)})
	for i, want := range written {
		want.Offset, want.Headers["late"] = int64(2*i), "yes"
		require.Equal(t, want, read[2*i])
	}
}

func TestWhatAnotherClientWritesIsRead(t *testing.T) {
	for _, compression := range compressions {
		t.Run(compression, func(t *testing.T) {
			t.Parallel()
			c, written := setUp(t, newClient(t, compression)), assorted()
			writer := &kafka.Writer{
				Addr: c.admin.Addr, Transport: c.transport, Topic: c.Changes, Compression: c.compression,
				RequiredAcks: kafka.RequireAll,
				BatchSize:    70, Balancer: kafka.BalancerFunc(func(kafka.Message, ...int) int { return 0 }),
			}
			defer writer.Close()
			var messages []kafka.Message
			for _, m := range written {
				sent := kafka.Message{Key: m.Key, Value: m.Value}
				for name, value := range m.Headers {
					sent.Headers = append(sent.Headers, kafka.Header{Key: name, Value: []byte(value)})
				}
				messages = append(messages, sent)
			}
			require.NoError(t, writer.WriteMessages(t.Context(), messages...))
			require.Equal(t, written, readSpan(t, c, 0, Span{0, int64(len(written))}))
			require.Equal(t, written[65:75], readSpan(t, c, 0, Span{65, 75}),
				"from within one batch to within the next")
		})
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestAFullBatchThatDoesNotCompressFitsTheBrokersLimit(t *testing.T) {
	for _, compression := range compressions {
		t.Run(compression, func(t *testing.T) {
			t.Parallel()
			c, full := setUp(t, newClient(t, compression)),
				message{Value: noise(MaxBatchBytes), Headers: map[string]string{}}
			require.NoError(t, c.Produce(t.Context(), c.Changes, map[int]*Batch{0: batchOf(full)}))
			require.Equal(t, []message{full}, readSpan(t, c, 0, Span{0, 1}))
		})
	}
}

func TestABacklogOfManyFetchesArrivesInOrderAndOnce(t *testing.T) {
	t.Parallel()
	const count = 12
	c, large := setUp(t, newClient(t, "none")), message{Value: noise(400 << 10)}
	for range count {
		require.NoError(t, c.Produce(t.Context(), c.Changes, map[int]*Batch{0: batchOf(large), 1: batchOf(large)}))
	}
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	fetches, ended := make(chan []*Fetched), make(chan error, 1)
	go func() {
		ended <- c.Follow(ctx, c.Changes, map[int]int64{0: 0, 1: 3}, fetches)
		close(fetches)
	}()
	next := [2]int64{0, 3}
	for fetched := range fetches {
		for _, f := range fetched {
			for !f.Empty() {
				_, err := f.ReadBatch(func(r *Record) error {
					require.Equal(t, next[f.Partition], r.Offset)
					next[f.Partition]++
					return nil
				})
				require.NoError(t, err)
			}
		}
		if len(fetched) > 0 {
			require.Equal(t, next != [2]int64{count, count}, fetched[0].More)
		}
		if next == [2]int64{count, count} {
			cancel()
		}
	}
	require.ErrorIs(t, <-ended, context.Canceled)
	require.ErrorIs(t, c.Follow(t.Context(), c.Changes, map[int]int64{0: count + 1}, nil), kafka.OffsetOutOfRange)
}

func TestProduceKeepsOnlyTheBatchesThatWereNotStored(t *testing.T) {
	t.Parallel()
	c := setUp(t, newClient(t, "none"))
	tooLarge := batchOf(message{Value: noise(2 << 20)})
	pending := map[int]*Batch{0: batchOf(message{Value: []byte("small")}), 1: tooLarge}
	require.ErrorIs(t, c.Produce(t.Context(), c.Changes, pending), kafka.MessageSizeTooLarge)
	require.Equal(t, map[int]*Batch{1: tooLarge}, pending)
}

func TestAProduceWhoseAnswerIsLostCanBeRepeated(t *testing.T) {
	t.Parallel()
	name, proxy := stacktest.Name("broker"), stacktest.NewKafkaProxy(t, stacktest.Kafka(t))
	direct, c := setUp(t, clientOf(t, name, stacktest.Kafka(t).Addrs(), "none")),
		clientOf(t, name, proxy.Addrs(), "none")
	require.NoError(t, c.Produce(t.Context(), c.Changes, map[int]*Batch{0: batchOf(message{Value: []byte("first")})}))

	proxy.DropResponses()
	pending, failed := map[int]*Batch{0: batchOf(message{Value: []byte("second")})}, make(chan error, 1)
	go func() { failed <- c.Produce(t.Context(), c.Changes, pending) }()
	require.Eventually(t, func() bool {
		spans, err := direct.Spans(t.Context(), c.Changes)
		return err == nil && spans[0].Next == 2
	}, timeout, poll)
	proxy.Cut()
	require.Error(t, <-failed)

	proxy.Restore()
	require.NoError(t, c.Produce(t.Context(), c.Changes, pending))
	require.Equal(t, "second", string(readSpan(t, direct, 0, Span{2, 3})[0].Value))
}

func sealed(t testing.TB, compression compress.Compression, messages ...message) []byte {
	var out bytes.Buffer
	require.NoError(t, batchOf(messages...).seal(&out, compression))
	return out.Bytes()[4:]
}

func TestOnlyABatchThatShrinksIsCompressed(t *testing.T) {
	codec := func(value []byte) compress.Compression {
		return compress.Compression(sealed(t, compress.Snappy, message{Value: value})[22] & 7)
	}
	require.Equal(t, compress.Snappy, codec(append(noise(32<<10), make([]byte, 32<<10)...)))
	require.Equal(t, compress.None, codec(append(noise(63<<10), make([]byte, 1<<10)...)))
}

func TestADamagedBatchIsAnErrorAndAPartialOneIsLeftForTheNextFetch(t *testing.T) {
	batch := sealed(t, compress.None, message{Value: []byte("one")}, message{Value: []byte("two")})
	f := &Fetched{data: append(bytes.Clone(batch), batch[:len(batch)-1]...)}
	require.EqualValues(t, 2, f.trim())
	require.Len(t, f.data, len(batch))

	f.data[len(batch)-2] ^= 1
	_, err := f.ReadBatch(func(*Record) error { return nil })
	require.ErrorIs(t, err, errCorrupt)
}

func TestReadingABatchAllocatesNothingForEachRecord(t *testing.T) {
	batch, seen := sealed(t, compress.None, assorted()...), 0
	allocations := testing.AllocsPerRun(10, func() {
		_, _ = (&Fetched{data: batch}).ReadBatch(func(r *Record) error {
			for range r.Headers() {
				seen++
			}
			return nil
		})
	})
	require.NotZero(t, seen)
	require.Less(t, allocations, 5.0)
}

// answerWith is a fetch answer for one partition.
func answerWith(batches []byte) []byte {
	be := binary.BigEndian
	answer := append(be.AppendUint32(make([]byte, 14), 1), 0, 1, 't')
	answer = append(be.AppendUint32(answer, 1), make([]byte, 4+2+8+16+4+4)...)
	return append(be.AppendUint32(answer, uint32(len(batches))), batches...)
}

func FuzzReadingSurvivesAnyAnswer(f *testing.F) {
	for _, compression := range []compress.Compression{
		compress.None, compress.Gzip, compress.Snappy, compress.Lz4, compress.Zstd,
	} {
		f.Add(answerWith(sealed(f, compression, assorted()[:2]...)))
	}
	f.Add(answerWith(sealed(f, compress.None, message{Key: []byte("k"), Headers: map[string]string{"a": "b"}})))
	f.Fuzz(func(t *testing.T, answer []byte) {
		fetched, _ := rawAnswer(bytes.Clone(answer)).parse()
		for _, f := range fetched {
			require.GreaterOrEqual(t, f.trim(), f.from)
			for !f.Empty() {
				// A fitting checksum lets the fuzzer reach the records.
				batch, left := f.data[:12+binary.BigEndian.Uint32(f.data[8:])], len(f.data)
				binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], castagnoli))
				_, _ = f.ReadBatch(func(r *Record) error {
					require.GreaterOrEqual(t, toMessage(r).Offset, f.from)
					return nil
				})
				require.Less(t, len(f.data), left)
			}
		}
	})
}

// A consumer takes a hole in the offsets for compaction.
func TestTransactionMarkerIsAnEmptyRecordAndNoHole(t *testing.T) {
	batch := NewBatch()
	batch.Append([]byte{0, 0, 0, 1}, []byte("commit"), &Headers{})
	var sealed bytes.Buffer
	require.NoError(t, batch.seal(&sealed, compress.None))
	data := sealed.Bytes()[4:] // after the length of the record set
	binary.BigEndian.PutUint64(data, 7)
	data[22] |= 1 << 5
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], castagnoli))

	var offsets []int64
	require.NoError(t, (&Fetched{data: data}).ScanBatch(func(r *Record) error {
		offsets = append(offsets, r.Offset)
		require.Empty(t, r.Value)
		return nil
	}))
	require.Equal(t, []int64{7}, offsets)
}
