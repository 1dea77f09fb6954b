package lookup

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/schema"
)

// The defaults of a query.
const (
	DefaultLimit   = 100
	DefaultTimeout = traffic.DefaultTimeout
)

// The limits of a query.
const (
	maxLimit = 1000
	// MaxKeys bounds a batch.
	MaxKeys = 1000
	// maxMatches bounds keys times limit.
	maxMatches  = 100_000
	maxKeyBytes = 64 << 10
	// maxAnswerBytes bounds the entries and rows of one answer.
	maxAnswerBytes = 64 << 20
)

// ErrTooManyKeys refuses a batch.
var ErrTooManyKeys = BadQueryf("there are more keys than the limit of %d", MaxKeys)

// The directions of an ordered index.
const (
	Ascending  = "asc"
	Descending = "desc"
)

// Range limits the first column of an index's order.
type Range = index.Range

// Query asks an index for some keys.
type Query struct {
	Index string
	// Each of Keys has one value for each of the index's columns, in any spelling that Postgres reads.
	Keys [][]string
	// Limit is per key. Cursor is a Result's Next, and needs a single key.
	Limit  int
	Cursor string
	// Rows adds each match's row, read from its shard, and drops matches that no longer have the key.
	Rows bool
	// MaxStaleness is how far the index may be behind a shard before the result counts as incomplete.
	MaxStaleness time.Duration
	// After are writes to wait for.
	After []schema.Token
	// Scatter asks every shard instead of the index.
	Scatter bool
	// Order and Range are for an ordered index. Order may be empty for Ascending.
	Order string
	Range Range
	// Memory, if set, counts the answer's.
	Memory *traffic.Account
}

// BadQuery is an error that is the caller's mistake.
type BadQuery = index.BadValue

// BadQueryf formats a BadQuery.
func BadQueryf(format string, args ...any) error { return BadQuery(fmt.Sprintf(format, args...)) }

func (q *Query) check() error {
	switch {
	case len(q.Keys) == 0:
		return BadQuery("no key was given")
	case len(q.Keys) > MaxKeys:
		return ErrTooManyKeys
	case q.Order != "" && q.Order != Ascending && q.Order != Descending:
		return BadQuery("order must be asc or desc")
	case q.Limit < 1 || q.Limit > maxLimit:
		return BadQueryf("limit must be from 1 to %d", maxLimit)
	case len(q.Keys)*q.Limit > maxMatches:
		return BadQueryf("keys times limit must be at most %d: lower the limit", maxMatches)
	case q.Cursor != "" && len(q.Keys) > 1:
		return BadQuery("a cursor belongs to one key: ask for that key alone")
	}
	for _, bound := range [...]*string{q.Range.Gt, q.Range.Gte, q.Range.Lt, q.Range.Lte, q.Range.Prefix} {
		if bound != nil && CheckValue(*bound) != nil {
			return CheckValue(*bound)
		}
	}
	return CheckKeys(q.Keys...)
}

// CheckKeys is CheckValue for each value of some keys.
func CheckKeys(keys ...[]string) error {
	for _, key := range keys {
		for _, value := range key {
			if err := CheckValue(value); err != nil {
				return err
			}
		}
	}
	return nil
}

// CheckValue refuses a value that is too long, or that Postgres could not take as text.
func CheckValue(value string) error {
	if len(value) > maxKeyBytes || !utf8.ValidString(value) || strings.Contains(value, "\x00") {
		return BadQueryf("a key's value must be UTF-8 without NUL, of at most %d bytes", maxKeyBytes)
	}
	return nil
}

// search is a Query under way.
type search struct {
	Query
	started time.Time
	tokens  Tokens
}

func newSearch(q Query, tokens Tokens) *search {
	if q.Memory == nil {
		q.Memory = &traffic.Account{}
	}
	q.Memory.Limit = maxAnswerBytes + int64(len(q.Keys)*q.Limit*index.MatchBytes)
	return &search{Query: q, started: time.Now(), tokens: tokens}
}

// keep counts data towards the answer's size. Above a limit it gives nil, and checkSize then refuses the answer.
func (s *search) keep(data []byte) []byte {
	if !s.Memory.Add(len(data)) {
		return nil
	}
	return data
}

func (s *search) checkSize() error {
	if s.Memory.AboveLimit() {
		return BadQueryf("the answer would be above %d MiB: ask for fewer keys, a lower limit or no rows",
			maxAnswerBytes>>20)
	}
	return s.Memory.Err()
}
