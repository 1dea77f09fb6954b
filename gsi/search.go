package gsi

import (
	"sync/atomic"
	"time"

	"github.com/shardstream/shardstream/schema"
)

// search is a Query under way.
type search struct {
	Query
	started time.Time
	// firstID is the least id that the page may hold.
	firstID string
	// tokens has the highest of After for each shard.
	tokens map[string]schema.LSN
	// size counts the bytes gathered for the answer.
	size atomic.Int64
}

func newSearch(q Query) (s *search, err error) {
	s = &search{Query: q, started: time.Now()}
	if err = q.check(); err == nil && q.Cursor != "" {
		s.firstID, err = decodeCursor(q.Cursor)
		s.firstID += "\x01" // no text lies between an id and this
	}
	return s, err
}

// gather fails once the answer has outgrown its limit.
func (s *search) gather(bytes int) error {
	if s.size.Add(int64(bytes)) > MaxAnswerBytes {
		return bad("the answer would be above %d MiB: ask for fewer keys, a lower limit or no rows", MaxAnswerBytes>>20)
	}
	return nil
}

// keep gives nil once the answer has outgrown its limit, which gather reports later.
func (s *search) keep(data []byte) []byte {
	if s.gather(len(data)) != nil {
		return nil
	}
	return data
}
