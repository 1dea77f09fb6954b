package capture

import (
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// chunk holds the encoded rows of one read of a backfill, until the stream reaches the chunk's marker.
type chunk struct {
	table  *schema.Table
	origin schema.Origin
	// data holds each row's record key, identity and value, back to back. ends has a 0, and then the offset at which
	// each of them ends: three for a row.
	data []byte
	ends []int
}

func (c *chunk) reset(table *schema.Table) {
	c.table, c.data, c.ends = table, c.data[:0], append(c.ends[:0], 0)
}

func (c *chunk) add(tuple schema.Tuple) error {
	recordKey := c.table.RecordKey(tuple)
	if err := checkSize(c.table, recordKey, tuple); err != nil {
		return err
	}
	c.data = append(c.data, recordKey...)
	key := len(c.data)
	c.data = c.table.AppendTupleIdentity(c.data, tuple)
	identity := len(c.data)
	c.data = c.table.AppendChange(c.data, schema.Read, nil, tuple, c.origin)
	c.ends = append(c.ends, key, identity, len(c.data))
	return nil
}

// publish runs in the stream's goroutine, at the chunk's marker. It omits the rows that the window has seen change.
func (c *chunk) publish(s *stream, w *window, backfill int64) error {
	if w.invalid {
		return source.ErrReadAgain
	}
	headers := headersOf(c.table, backfill)
	for ends := c.ends; len(ends) > 1; ends = ends[3:] {
		if _, touched := w.touched[string(c.data[ends[1]:ends[2]])]; touched {
			continue
		}
		if err := s.record(headers, c.data[ends[0]:ends[1]], c.data[ends[2]:ends[3]]); err != nil {
			return err
		}
	}
	return nil
}
