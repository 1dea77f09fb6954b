package broker

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/compress"
	"github.com/segmentio/kafka-go/compress/snappy"
)

// This file encodes record batches in Kafka's format 2, and records.go decodes them. kafka-go only carries the bytes.
// Its own codec allocates for every record and takes at least three times as long, as speed_test.go measures.

// MaxBatchBytes keeps a batch below the smallest limit that brokers have by default, with room for
// compression that fails to shrink it.
const MaxBatchBytes = 900 << 10

// LeastMessageLimit is the lowest max.message.bytes under which every batch fits.
const LeastMessageLimit = 1_000_000

const (
	batchHeaderBytes = 61
	// compressFromBytes is the smallest batch that is worth compressing.
	compressFromBytes = 4 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Headers is a record's headers in wire form.
type Headers struct {
	count int
	data  []byte
}

// Reset empties the headers and keeps their memory.
func (h *Headers) Reset() { h.count, h.data = 0, h.data[:0] }

// Add appends one header.
func (h *Headers) Add(name string, value []byte) {
	h.count++
	h.data = append(binary.AppendVarint(h.data, int64(len(name))), name...)
	h.data = appendBytes(h.data, value)
}

// Size is about how many bytes the headers add to a record.
func (h *Headers) Size() int { return len(h.data) }

// Batch is records bound for one partition.
type Batch struct {
	count   int
	records []byte
	// last is where the last record starts, and lastHeaders where its count of headers does.
	last, lastHeaders int
}

var batches = sync.Pool{New: func() any { return new(Batch) }}

// NewBatch returns an empty batch. Release recycles it.
func NewBatch() *Batch { return batches.Get().(*Batch) }

// Release ends the batch's use.
func (b *Batch) Release() {
	b.count, b.records = 0, b.records[:0]
	batches.Put(b)
}

// Size is the batch's bytes before compression.
func (b *Batch) Size() int { return len(b.records) }

// Append copies a record into the batch. A nil key or value is null.
func (b *Batch) Append(key, value []byte, headers *Headers) {
	const attributesAndTimestamp = 2
	size := attributesAndTimestamp + varintSize(b.count) + varintSize(len(key)) + len(key) +
		varintSize(len(value)) + len(value) + varintSize(headers.count) + len(headers.data)
	r := append(binary.AppendVarint(b.records, int64(size)), 0, 0)
	r = binary.AppendVarint(r, int64(b.count))
	r = appendBytes(appendBytes(r, key), value)
	b.last, b.lastHeaders = len(b.records), len(r)
	b.records = append(binary.AppendVarint(r, int64(headers.count)), headers.data...)
	b.count++
}

// appendBatch copies another batch's records, and numbers them on from this one's.
func (b *Batch) appendBatch(other *Batch) {
	const attributesAndTimestamp = 2
	for rest := other.records; len(rest) > 0; b.count++ {
		size, sizeBytes := binary.Varint(rest)
		record := rest[sizeBytes : sizeBytes+int(size)]
		_, placeBytes := binary.Varint(record[attributesAndTimestamp:])
		content := record[attributesAndTimestamp+placeBytes:]
		r := binary.AppendVarint(b.records, int64(attributesAndTimestamp+varintSize(b.count)+len(content)))
		b.records = append(binary.AppendVarint(append(r, 0, 0), int64(b.count)), content...)
		rest = rest[sizeBytes+int(size):]
	}
}

// AddToLast gives the last record one more header. Call it at most once, for a record from Append.
func (b *Batch) AddToLast(name string, value []byte) {
	_, sizeBytes := binary.Varint(b.records[b.last:])
	count, countBytes := binary.Varint(b.records[b.lastHeaders:])
	headers := Headers{data: b.records[b.lastHeaders+countBytes:]}
	headers.Add(name, value)
	record := slices.Concat(b.records[b.last+sizeBytes:b.lastHeaders], binary.AppendVarint(nil, count+1), headers.data)
	b.records = appendBytes(b.records[:b.last], record)
}

// varintSize is the length of n, which is not negative, as a varint: its bits and a sign bit, at seven to a byte.
func varintSize(n int) int { return 1 + int(uint(bits.Len(uint(n)))/7) }

func appendBytes(dst, data []byte) []byte {
	if data == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(data))), data...)
}

// batchHeader is the start of a record batch as it is on the wire, behind the size that a produce request puts first.
type batchHeader struct {
	Size                         int32
	BaseOffset                   int64
	Length, LeaderEpoch          int32
	Format                       int8
	Checksum                     uint32
	Attributes                   int16
	LastOffsetDelta              int32
	FirstTimestamp, MaxTimestamp int64
	ProducerID                   int64
	ProducerEpoch                int16
	BaseSequence, Count          int32
}

// seal writes the batch to out, which must be empty, as a produce request carries it.
// Records are stamped with the present time. With their commit times, Kafka's retention could delete a backlog at once.
func (b *Batch) seal(out *bytes.Buffer, compression compress.Compression) error {
	out.Write(make([]byte, 4+batchHeaderBytes))
	if len(b.records) < compressFromBytes {
		compression = compress.None
	} else if err := compressTo(out, b.records, compression); err != nil {
		return err
	}
	// A batch that hardly shrinks is stored as it is, which spares the broker and each consumer decompressing it.
	if compression == compress.None || out.Len() > len(b.records)*9/10 {
		compression = compress.None
		out.Truncate(4 + batchHeaderBytes)
		out.Write(b.records)
	}
	now, size := time.Now().UnixMilli(), int32(out.Len()-4)
	_, err := binary.Encode(out.Bytes(), binary.BigEndian, batchHeader{
		Size: size, Length: size - 12, Format: 2, Attributes: int16(compression),
		LastOffsetDelta: int32(b.count - 1), Count: int32(b.count), FirstTimestamp: now, MaxTimestamp: now,
		LeaderEpoch: -1, ProducerID: -1, ProducerEpoch: -1, BaseSequence: -1,
	})
	batch := out.Bytes()[4:]
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], castagnoli)) // of all that follows the checksum
	return err
}

// fastSnappy replaces kafka-go's default level, which searches harder for matches and takes a quarter of capture's
// time.
var fastSnappy = &snappy.Codec{Compression: snappy.FasterCompression}

func compressTo(out *bytes.Buffer, data []byte, compression compress.Compression) error {
	if compression == compress.None {
		return nil
	}
	codec := compression.Codec()
	if compression == compress.Snappy {
		codec = fastSnappy
	}
	w := codec.NewWriter(out)
	if _, err := w.Write(data); err != nil {
		return err
	}
	return w.Close()
}
