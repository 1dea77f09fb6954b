package broker

import (
	"encoding/binary"
	"errors"
)

var errCorrupt = errors.New("corrupt data from the broker")

// cursor reads Kafka's wire types. After a read past the end, all reads give zero and bad is set.
type cursor struct {
	data []byte
	bad  bool
}

// take gives nil for a negative length, which is how Kafka writes null.
func (c *cursor) take(n int) []byte {
	if n > len(c.data) {
		c.data, c.bad = nil, true
	}
	if n < 0 || c.bad {
		return nil
	}
	taken := c.data[:n:n]
	c.data = c.data[n:]
	return taken
}

// fixed reads a signed big-endian integer of size bytes.
func (c *cursor) fixed(size int) (n int64) {
	for _, b := range c.take(size) {
		n = n<<8 | int64(b)
	}
	unused := 64 - 8*size
	return n << unused >> unused // extends the sign
}

// varint is binary.Varint in a form that the compiler inlines. Every record has about a dozen varints.
func (c *cursor) varint() int {
	var zigzag uint64
	for i, b := range c.data[:min(len(c.data), binary.MaxVarintLen64)] {
		zigzag |= uint64(b&0x7f) << (7 * i & 63)
		if b < 0x80 {
			c.data = c.data[i+1:]
			return int(zigzag>>1) ^ -int(zigzag&1)
		}
	}
	c.data, c.bad = nil, true
	return 0
}

func (c *cursor) varbytes() []byte { return c.take(c.varint()) }
