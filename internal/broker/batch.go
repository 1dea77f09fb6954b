package broker

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/compress"
	"github.com/segmentio/kafka-go/compress/snappy"
)

// kafka-go encodes and decodes records through interfaces and pages, at several allocations a record.
// Batches are therefore written here and read in records.go, in Kafka's record format 2, and kafka-go carries them.

// MaxBatchBytes keeps a batch below the smallest limit that brokers have by default, with room for
// compression that fails to shrink it.
const MaxBatchBytes = 900 << 10

// LeastMessageLimit is the lowest max.message.bytes under which every batch fits.
const LeastMessageLimit = 1_000_000

const (
	batchHeaderBytes = 61
	// compressFromBytes spares small batches, which gain nothing for the work.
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
	b.records = append(binary.AppendVarint(r, int64(headers.count)), headers.data...)
	b.count++
}

func varintSize(n int) int {
	size := 1
	for n <<= 1; n >= 0x80; n >>= 7 {
		size++
	}
	return size
}

func appendBytes(dst, data []byte) []byte {
	if data == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(data))), data...)
}

// seal writes the batch as a produce request carries it, behind its size.
// The timestamp is the present, since retention would delete a backlog stamped with its commit times.
func (b *Batch) seal(out *bytes.Buffer, compression compress.Compression) error {
	out.Write(make([]byte, 4+batchHeaderBytes))
	if len(b.records) < compressFromBytes {
		compression = compress.None
	} else if err := compressTo(out, b.records, compression); err != nil {
		return err
	}
	// What hardly shrinks is not worth the time that the broker and each consumer take to decompress it.
	if compression == compress.None || out.Len() > len(b.records)*9/10 {
		compression = compress.None
		out.Truncate(4 + batchHeaderBytes)
		out.Write(b.records)
	}
	const none = ^uint64(0)
	be, now, batch := binary.BigEndian, uint64(time.Now().UnixMilli()), out.Bytes()[4:]
	be.PutUint32(out.Bytes(), uint32(len(batch)))
	be.PutUint32(batch[8:], uint32(len(batch)-12))
	be.PutUint32(batch[12:], ^uint32(0)) // leader epoch
	batch[16] = 2                        // format
	be.PutUint16(batch[21:], uint16(compression))
	be.PutUint32(batch[23:], uint32(b.count-1))
	be.PutUint64(batch[27:], now)
	be.PutUint64(batch[35:], now)
	be.PutUint64(batch[43:], none) // producer id
	be.PutUint64(batch[49:], none) // producer epoch and sequence
	be.PutUint32(batch[57:], uint32(b.count))
	be.PutUint32(batch[17:], crc32.Checksum(batch[21:], castagnoli))
	return nil
}

// kafka-go's default for snappy searches harder for matches, which takes a quarter of capture's time.
var fastSnappy = &snappy.Codec{Compression: snappy.FasterCompression}

func compressTo(out *bytes.Buffer, data []byte, compression compress.Compression) error {
	codec := compression.Codec()
	switch compression {
	case compress.None:
		return nil
	case compress.Snappy:
		codec = fastSnappy
	default:
	}
	w := codec.NewWriter(out)
	if _, err := w.Write(data); err != nil {
		return err
	}
	return w.Close()
}
