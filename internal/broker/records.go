package broker

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"iter"

	"github.com/segmentio/kafka-go/compress"
)

// Record shares the memory of its fetch, which is never reused.
type Record struct {
	Offset     int64
	Key, Value []byte
	// Timestamp is in Unix milliseconds.
	Timestamp int64

	headers []byte
}

// Headers yields each header's name and value.
func (r *Record) Headers() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for c := (cursor{data: r.headers}); len(c.data) > 0; {
			if name, value := c.varbytes(), c.varbytes(); c.bad || !yield(name, value) {
				return
			}
		}
	}
}

// Fetched is whole batches of one partition, still compressed.
type Fetched struct {
	Partition int
	// End is the partition's high watermark at the time of the fetch.
	End int64

	from int64
	data []byte
}

// Empty tells whether every batch has been read.
func (f *Fetched) Empty() bool { return len(f.data) == 0 }

// trim drops the partial batch that a fetch may end with, and gives the offset after the whole ones.
func (f *Fetched) trim() (next int64) {
	next, whole := f.from, 0
	for rest := f.data; len(rest) >= batchHeaderBytes; rest = f.data[whole:] {
		size := 12 + int(binary.BigEndian.Uint32(rest[8:]))
		if size < batchHeaderBytes || size > len(rest) {
			break
		}
		next = max(next, int64(binary.BigEndian.Uint64(rest))+int64(binary.BigEndian.Uint32(rest[23:]))+1)
		whole += size
	}
	f.data = f.data[:whole]
	return next
}

// ReadBatch passes each record of the next batch to visit, and tells how much memory they pin.
// Reading one batch at a time lets the caller bound memory however well the data compresses.
func (f *Fetched) ReadBatch(visit func(*Record) error) (size int, err error) {
	be := binary.BigEndian
	batch := f.data[:12+be.Uint32(f.data[8:])]
	f.data = f.data[len(batch):]
	base, attributes, timestamp := int64(be.Uint64(batch)), be.Uint16(batch[21:]), int64(be.Uint64(batch[27:]))
	if batch[16] != 2 || be.Uint32(batch[17:]) != crc32.Checksum(batch[21:], castagnoli) {
		return 0, fmt.Errorf("partition %d, offset %d: %w", f.Partition, base, errCorrupt)
	}
	const transactionMarker = 1 << 5
	if attributes&transactionMarker != 0 {
		return 0, nil
	}
	records, err := decompress(batch[batchHeaderBytes:], compress.Compression(attributes&7))
	if err != nil {
		return 0, fmt.Errorf("partition %d, offset %d: %w", f.Partition, base, err)
	}
	var record Record
	for all := (cursor{data: records}); len(all.data) > 0; {
		c := cursor{data: all.varbytes()}
		c.take(1) // attributes
		record.Timestamp = timestamp + int64(c.varint())
		record.Offset = base + int64(c.varint())
		record.Key, record.Value = c.varbytes(), c.varbytes()
		c.varint() // header count
		record.headers = c.data
		if c.bad {
			return 0, fmt.Errorf("partition %d, offset %d: %w", f.Partition, base, errCorrupt)
		}
		if record.Offset < f.from {
			continue // a fetch starts at the beginning of a batch
		}
		if err := visit(&record); err != nil {
			return 0, err
		}
	}
	return max(len(batch), cap(records)), nil
}

func decompress(data []byte, compression compress.Compression) ([]byte, error) {
	if compression == compress.None {
		return data[:len(data):len(data)], nil
	}
	codec := compression.Codec()
	if codec == nil {
		return nil, errCorrupt
	}
	r := codec.NewReader(bytes.NewReader(data))
	defer r.Close()
	scratch := sealedBatches.Get().(*bytes.Buffer)
	defer sealedBatches.Put(scratch)
	scratch.Reset()
	// Hiding the reader's WriteTo keeps the codecs on their plain, pooled path.
	_, err := scratch.ReadFrom(struct{ io.Reader }{r})
	return bytes.Clone(scratch.Bytes()), err
}
