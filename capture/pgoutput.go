package capture

import (
	"encoding/binary"
	"errors"
	"time"
)

// This file decodes inserts, updates and deletes without allocating. pglogrepl allocates for every column of every row,
// and BenchmarkRowMessage compares the two. The rare messages are left to pglogrepl.

var errProtocol = errors.New("malformed pgoutput message")

// postgresEpoch is 2000-01-01 in Unix microseconds.
const postgresEpoch = 946684800_000000

func postgresTime(data []byte) time.Time {
	return time.UnixMicro(postgresEpoch + int64(binary.BigEndian.Uint64(data)))
}

// unchanged stands for a TOAST value that an update did not change, and that Postgres therefore does not send. It is
// recognised by its address, so no real value can be mistaken for it.
var unchanged = []byte{0}

func isUnchanged(value []byte) bool { return len(value) == 1 && &value[0] == &unchanged[0] }

// rowMessage is an insert, update or delete. Its values share the message's memory.
type rowMessage struct {
	relation uint32
	// old is empty unless the message has the complete old row. new is empty for a delete.
	old, new [][]byte
	// key is set if the message has only the old row's replica identity. Its other columns are NULL.
	key [][]byte
}

// parse decodes a message, given without its type byte. It reuses the slices of the previous one.
func (m *rowMessage) parse(data []byte) (err error) {
	if len(data) < 5 {
		return errProtocol
	}
	m.relation, data = binary.BigEndian.Uint32(data), data[4:]
	m.old, m.new, m.key = m.old[:0], m.new[:0], m.key[:0]
	for len(data) > 0 && err == nil {
		switch data[0] {
		case 'O':
			m.old, data, err = parseTuple(data[1:], m.old[:0])
		case 'K':
			m.key, data, err = parseTuple(data[1:], m.key[:0])
		case 'N':
			m.new, data, err = parseTuple(data[1:], m.new[:0])
		default:
			err = errProtocol
		}
	}
	return err
}

func parseTuple(data []byte, values [][]byte) (_ [][]byte, rest []byte, err error) {
	if len(data) < 2 {
		return values, nil, errProtocol
	}
	count := binary.BigEndian.Uint16(data)
	data = data[2:]
	for range count {
		switch {
		case len(data) >= 5 && data[0] == 't':
			end := 5 + int(binary.BigEndian.Uint32(data[1:]))
			if end < 5 || end > len(data) {
				return values, nil, errProtocol
			}
			values, data = append(values, data[5:end]), data[end:]
		case len(data) > 0 && data[0] == 'n':
			values, data = append(values, nil), data[1:]
		case len(data) > 0 && data[0] == 'u':
			values, data = append(values, unchanged), data[1:]
		default:
			return values, nil, errProtocol
		}
	}
	return values, data, nil
}
