package lookup

import (
	"encoding/base64"
	"fmt"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/gsi/store"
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
	maxKeys  = 1000
	// maxMatches bounds keys times limit.
	maxMatches  = 100_000
	maxKeyBytes = 64 << 10
)

// Query asks an index for some keys.
type Query struct {
	Index string
	// Each of Keys has one value, in Postgres text, for each of the index's columns.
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
}

// BadQuery is an error that is the caller's mistake.
type BadQuery string

func (b BadQuery) Error() string { return string(b) }

// BadQueryf formats a BadQuery.
func BadQueryf(format string, args ...any) error { return BadQuery(fmt.Sprintf(format, args...)) }

func (q *Query) check() error {
	switch {
	case len(q.Keys) == 0:
		return BadQuery("no key was given")
	case len(q.Keys) > maxKeys:
		return BadQueryf("%d keys are more than the limit of %d", len(q.Keys), maxKeys)
	case q.Limit < 1 || q.Limit > maxLimit:
		return BadQueryf("limit must be from 1 to %d", maxLimit)
	case len(q.Keys)*q.Limit > maxMatches:
		return BadQueryf("keys times limit must be at most %d: lower the limit", maxMatches)
	case q.Cursor != "" && len(q.Keys) > 1:
		return BadQuery("a cursor belongs to one key: ask for that key alone")
	}
	return CheckKeys(q.Keys...)
}

// CheckKeys refuses a value that is too long, or that Postgres could not take as text.
func CheckKeys(keys ...[]string) error {
	for _, key := range keys {
		for _, value := range key {
			if len(value) > maxKeyBytes || !isText(value) {
				return BadQueryf("a key's value must be UTF-8 without NUL, of at most %d bytes", maxKeyBytes)
			}
		}
	}
	return nil
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// A cursor is a format version and the id of the last entry given.
// A row has the same id in every generation of an index, so a cursor stays good through a rebuild.
const cursorFormat = "1"

func encodeCursor(id string) string {
	return base64.RawURLEncoding.EncodeToString([]byte(cursorFormat + id))
}

// firstIDAfter gives the least id that the page after a cursor may hold. The empty cursor starts at the beginning.
func firstIDAfter(cursor string) (string, error) {
	if cursor == "" {
		return "", nil
	}
	data, err := base64.RawURLEncoding.DecodeString(cursor)
	id, ours := strings.CutPrefix(string(data), cursorFormat)
	if err != nil || !ours || !isText(id) || len(id) > index.MaxStoredBytes {
		return "", BadQuery("the cursor is not one that this API gave as next")
	}
	return id + "\x01", nil // text has no NUL, so nothing sorts between the id and this
}

// search is a Query under way.
type search struct {
	Query
	started time.Time
	// firstID is the least id that the page may hold.
	firstID string
	tokens  Tokens
	// size counts the bytes gathered for the answer.
	size atomic.Int64
}

// keep counts data towards the answer's size. Above the limit it gives nil, and checkSize then refuses the answer.
func (s *search) keep(data []byte) []byte {
	if s.size.Add(int64(len(data))) > store.MaxAnswerBytes {
		return nil
	}
	return data
}

func (s *search) checkSize() error {
	if s.size.Load() > store.MaxAnswerBytes {
		return BadQueryf("the answer would be above %d MiB: ask for fewer keys, a lower limit or no rows",
			store.MaxAnswerBytes>>20)
	}
	return nil
}
