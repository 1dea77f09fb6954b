package gsi

import (
	"encoding/base64"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/shardstream/shardstream/schema"
)

// The limits of a query.
const (
	DefaultLimit = 100
	MaxLimit     = 1000
	MaxKeys      = 1000
	// MaxMatches bounds keys times limit.
	MaxMatches  = 100_000
	MaxKeyBytes = 64 << 10
	// MaxAnswerBytes bounds the entries and rows of one answer.
	MaxAnswerBytes = 64 << 20

	DefaultTimeout = 5 * time.Second
)

// Query asks an index for some keys.
type Query struct {
	Index string
	// Keys has one value, in Postgres text, for each of the index's columns.
	Keys [][]string
	// Limit is per key. Cursor is a Result's Next, and needs a single key.
	Limit  int
	Cursor string
	// Rows adds each match's row, read from its shard, and drops matches that no longer have the key.
	Rows         bool
	MaxStaleness time.Duration
	// After are writes to wait for.
	After []schema.Token
	// Scatter asks every shard instead of the index.
	Scatter bool
}

// BadQuery is the caller's mistake.
type BadQuery string

func (b BadQuery) Error() string { return string(b) }

func bad(format string, args ...any) error { return BadQuery(fmt.Sprintf(format, args...)) }

func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

func (q *Query) check() error {
	switch {
	case len(q.Keys) == 0:
		return bad("no key was given")
	case len(q.Keys) > MaxKeys:
		return bad("%d keys are more than the limit of %d", len(q.Keys), MaxKeys)
	case q.Limit < 1 || q.Limit > MaxLimit:
		return bad("limit must be from 1 to %d", MaxLimit)
	case len(q.Keys)*q.Limit > MaxMatches:
		return bad("keys times limit must be at most %d: lower the limit", MaxMatches)
	case q.Cursor != "" && len(q.Keys) > 1:
		return bad("a cursor belongs to one key: ask for that key alone")
	}
	for _, key := range q.Keys {
		if err := checkValues(key); err != nil {
			return err
		}
	}
	return nil
}

func checkValues(values []string) error {
	for _, value := range values {
		if len(value) > MaxKeyBytes || !isText(value) {
			return bad("a key's value must be UTF-8 without NUL, of at most %d bytes", MaxKeyBytes)
		}
	}
	return nil
}

// A cursor is the id of the last entry given, behind a format version. Ids are alike in every generation of an index.
const cursorFormat = "1"

func encodeCursor(id string) string {
	return base64.RawURLEncoding.EncodeToString([]byte(cursorFormat + id))
}

func decodeCursor(cursor string) (id string, err error) {
	data, err := base64.RawURLEncoding.DecodeString(cursor)
	id, ours := strings.CutPrefix(string(data), cursorFormat)
	if err != nil || !ours || !isText(id) || len(id) > maxStoredBytes {
		return "", bad("the cursor is not one that this API gave as next")
	}
	return id, nil
}

// Answer has one Result for each key of the Query, in order.
type Answer struct {
	Results []Result
	Epoch   int64
}

// Result is what an index has for one key.
type Result struct {
	Matches []Match
	// Lagging is empty if the result is complete: it has every row committed before AsOf.
	Lagging []Lag
	AsOf    time.Time
	// Next is the cursor of the following page, if there is one.
	Next string

	key []byte
}

// Unknown tells whether the result can say neither "found" nor "not found".
func (r *Result) Unknown() bool { return len(r.Matches) == 0 && r.Next == "" && len(r.Lagging) > 0 }

// Match is one row that has the key.
type Match struct {
	Shard string
	// ShardKey means nothing unless the match HasShardKey.
	ShardKey string

	id, longID, entry string
	row               []byte
}

// HasShardKey is false for a local or a reference row, which no placement places.
func (m *Match) HasShardKey() bool { return !strings.HasPrefix(m.entry, `"shard_key":null`) }

func (m *Match) identity() string {
	if m.longID != "" {
		return m.longID
	}
	return m.id
}

// AppendJSON appends the match as the API gives it.
func (m *Match) AppendJSON(dst []byte) []byte {
	dst = append(schema.AppendString(append(dst, `{"shard":`...), m.Shard), ',')
	dst = append(dst, m.entry...)
	if m.row != nil {
		dst = append(append(dst, `,"row":`...), m.row...)
	}
	return append(dst, '}')
}
