package store

import (
	"bytes"
	"context"
	"encoding/binary"
	"strconv"
	"sync/atomic"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/pg"
)

// MaxAnswerBytes bounds the entries and rows of one answer.
const MaxAnswerBytes = 64 << 20

// Page asks for some of one key's entries, in the order of their ids, and then holds them.
type Page struct {
	Key []byte
	// FirstID is the least id that the page may hold.
	FirstID string
	Limit   int
	// AnswerBytes counts the entries of all the pages of one answer. Once it is above MaxAnswerBytes,
	// entries are counted but left out, and the caller must refuse the answer.
	AnswerBytes *atomic.Int64

	Matches []index.Match
	// More is set if the key has entries beyond Limit.
	More bool
	// Intact is set if the statement that read the page found the marker of the entries.
	Intact bool
}

// selectPagesSQL reads a page for each of several keys. The last column is the key's place, from 1.
func selectPagesSQL(entries string) string {
	return `SELECT e.*, k.n
		FROM ROWS FROM (unnest($1::text[]), unnest($2::text[]), unnest($3::int[]))
			WITH ORDINALITY k(key, first, most, n),
		LATERAL (SELECT id, long_id, source, shard_key, entry, xmin FROM ` + entries + `
			WHERE key = k.key AND id >= k.first ORDER BY id LIMIT k.most) e`
}

// ReadPage reads one page, in a statement that it may share with concurrent callers.
func (ix *Index) ReadPage(ctx context.Context, page Page) (Page, error) {
	return ix.pages.Do(ctx, page)
}

// ReadPages fills pages in one statement, which reads the marker as one more key.
func (ix *Index) ReadPages(ctx context.Context, pages []*Page) error {
	var keys, firsts pg.TextArray
	limits := make([]int32, len(pages)+1)
	for i, p := range pages {
		keys.Add(p.Key)
		firsts.AddString(p.FirstID)
		limits[i] = int32(p.Limit + 1)
	}
	keys.AddString(markerKey)
	firsts.AddString("")
	limits[len(pages)] = 1
	intact := false
	rows, _ := ix.store.db.Query(ctx, ix.selectPages, &keys, &firsts, limits)
	defer rows.Close()
	for rows.Next() {
		v := rows.RawValues()
		place := int(binary.BigEndian.Uint64(v[6]) - 1)
		if place == len(pages) {
			var digits [10]byte
			intact = bytes.Equal(v[2], strconv.AppendUint(digits[:0], uint64(binary.BigEndian.Uint32(v[5])), 10))
			continue
		}
		p := pages[place]
		if len(p.Matches) == p.Limit {
			p.More = true
		} else if p.AnswerBytes.Add(int64(len(v[4]))) <= MaxAnswerBytes {
			p.Matches = append(p.Matches, matchOf(v))
		}
	}
	for _, p := range pages {
		p.Intact = intact
	}
	return rows.Err()
}

// matchOf takes the columns of selectPagesSQL, and copies them all in one allocation.
func matchOf(v [][]byte) (m index.Match) {
	joined := string(v[0]) + string(v[1]) + string(v[2]) + string(v[3]) + string(v[4])
	for i, field := range [...]*string{&m.ID, &m.LongID, &m.Shard, &m.ShardKey, (*string)(&m.Entry)} {
		*field, joined = joined[:len(v[i])], joined[len(v[i]):]
	}
	return m
}
