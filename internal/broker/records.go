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

// Record is one Kafka record. Its slices point into the memory of its batch.
type Record struct {
	Offset     int64
	Key, Value []byte
	// Timestamp is in Unix milliseconds.
	Timestamp int64
	// Last is set for the last record of its batch.
	Last bool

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

// Header returns the value of the header with a name, or nil.
func (r *Record) Header(name string) []byte {
	for key, value := range r.Headers() {
		if string(key) == name {
			return value
		}
	}
	return nil
}

// Fetched is complete batches of one partition, still compressed.
type Fetched struct {
	Partition int
	// More is set if the broker had more than the fetch could carry, in any of its partitions.
	More bool

	// from is the offset that was asked for, and end is the partition's high watermark.
	from, end int64
	data      []byte
}

// Empty tells whether every batch has been read.
func (f *Fetched) Empty() bool { return len(f.data) == 0 }

// trim drops the partial batch that a fetch may end with, and gives the offset after the complete ones.
func (f *Fetched) trim() (next int64) {
	next, complete := f.from, 0
	for rest := f.data; len(rest) >= batchHeaderBytes; rest = f.data[complete:] {
		size := 12 + int(binary.BigEndian.Uint32(rest[8:]))
		if size < batchHeaderBytes || size > len(rest) {
			break
		}
		next = max(next, int64(binary.BigEndian.Uint64(rest))+int64(binary.BigEndian.Uint32(rest[23:]))+1)
		complete += size
	}
	f.data = f.data[:complete]
	return next
}

// ReadBatch passes each record of the next batch to visit, which may keep its slices. It returns how many bytes those
// slices keep from being collected. Reading one batch at a time lets the caller bound its memory, however well the data
// compresses.
func (f *Fetched) ReadBatch(visit func(*Record) error) (size int, err error) {
	return f.readBatch(bytes.Clone, visit)
}

// ScanBatch is ReadBatch for a visitor that keeps nothing. It reuses one buffer, which stays in the processor's cache.
func (f *Fetched) ScanBatch(visit func(*Record) error) error {
	_, err := f.readBatch(func(records []byte) []byte { return records }, visit)
	return err
}

// readBatch reads the header by offsets, which batchHeader names, because decoding a struct would be slow for a backlog
// of small batches. hold is given the decompressed records in a pooled buffer, and returns the bytes to read.
func (f *Fetched) readBatch(hold func(decompressed []byte) []byte, visit func(*Record) error) (size int, err error) {
	be := binary.BigEndian
	batch := f.data[:12+be.Uint32(f.data[8:])]
	f.data = f.data[len(batch):]
	base, attributes, timestamp := int64(be.Uint64(batch)), be.Uint16(batch[21:]), int64(be.Uint64(batch[27:]))
	if batch[16] != 2 || be.Uint32(batch[17:]) != crc32.Checksum(batch[21:], castagnoli) {
		return 0, fmt.Errorf("partition %d, offset %d: %w", f.Partition, base, errCorrupt)
	}
	const transactionMarker = 1 << 5
	if attributes&transactionMarker != 0 {
		// It is passed on as an empty record, or its offset would look like one that compaction has removed.
		return 0, visit(&Record{Offset: base, Timestamp: timestamp, Last: true})
	}
	records := batch[batchHeaderBytes:len(batch):len(batch)]
	if compression := compress.Compression(attributes & 7); compression != compress.None {
		scratch := buffers.Get().(*bytes.Buffer)
		defer buffers.Put(scratch)
		if err := decompress(scratch, records, compression); err != nil {
			return 0, fmt.Errorf("partition %d, offset %d: %w", f.Partition, base, err)
		}
		records = hold(scratch.Bytes())
	}
	var record Record
	for all := (cursor{data: records}); len(all.data) > 0; {
		c := cursor{data: all.varbytes()}
		c.take(1) // attributes
		record.Timestamp = timestamp + int64(c.varint())
		record.Offset = base + int64(c.varint())
		record.Key, record.Value = c.varbytes(), c.varbytes()
		c.varint() // header count
		record.headers, record.Last = c.data, len(all.data) == 0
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

func decompress(out *bytes.Buffer, data []byte, compression compress.Compression) error {
	codec := compression.Codec()
	if codec == nil {
		return errCorrupt
	}
	r := codec.NewReader(bytes.NewReader(data))
	defer r.Close()
	out.Reset()
	// Hiding the reader's WriteTo keeps the codecs on their plain, pooled path.
	_, err := out.ReadFrom(struct{ io.Reader }{r})
	return err
}
